"""From KEY=VALUE arguments to a checked configuration."""
