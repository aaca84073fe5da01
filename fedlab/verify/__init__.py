"""Claims that a program can check, and the tools for checking them."""
