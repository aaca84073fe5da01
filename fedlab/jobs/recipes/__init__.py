"""A single-node method beside its baselines, as a job."""
