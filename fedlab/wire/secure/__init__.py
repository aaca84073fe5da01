"""Secure aggregation: the protocol, and the replies as numbers that it can add."""
