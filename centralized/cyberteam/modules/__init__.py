"""The nine modules, each offline and by a model."""
