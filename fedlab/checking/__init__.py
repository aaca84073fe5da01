"""Checks of claims, of stability, and of the contracts that every method must keep."""
