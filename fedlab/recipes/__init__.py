"""What runs a single-node method beside its baselines, into the usual run folder."""
