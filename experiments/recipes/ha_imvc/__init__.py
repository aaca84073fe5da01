"""Clustering with missing views."""
