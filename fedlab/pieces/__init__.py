"""Pieces that combine with a method: robust aggregation, privacy, compression and faults."""
