"""Each single-node method beside its baselines, as `fedlab run` carries it out."""
