"""The recipe of diverse failure."""
