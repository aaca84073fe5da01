"""Compiled kernels, which run a chain of layers on one client after another."""
