"""Configs, studies and benchmarks."""
