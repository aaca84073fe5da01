"""The user's tables: from a file's cells, to typed columns, to a model's inputs."""
