"""Model definitions, and what both halves of a method share."""
