"""Generative experts, the gate that mixes them, and the router distilled from it."""
