"""A federation and its round loop."""
