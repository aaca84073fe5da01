"""Scores that are pooled from rows of statistics, which each client computes for itself."""
