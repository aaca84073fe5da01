"""Runs on real machines: preparing them, submitting to them, and the server's side."""
