"""The ways in which a cohort of clients can run."""
