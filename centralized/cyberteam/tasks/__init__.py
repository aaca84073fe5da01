"""The thirty tasks, by stage."""
