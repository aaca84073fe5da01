"""A client on a Flower node, and what its owner lets it disclose."""
