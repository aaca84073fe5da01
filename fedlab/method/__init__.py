"""The base classes of a method's two halves, and what both know about a run."""
