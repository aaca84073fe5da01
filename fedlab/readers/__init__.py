"""Readers of users' files. They need no torch."""
