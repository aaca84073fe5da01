"""Two learning rates beside one."""
