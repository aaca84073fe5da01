"""Plumbing that needs neither torch nor Flower: errors, atomic files, units and memory limits."""
