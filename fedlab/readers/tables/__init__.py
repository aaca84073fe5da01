"""One reader for tables in every format."""
