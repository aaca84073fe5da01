"""Process monitoring."""
