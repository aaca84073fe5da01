"""A federated run as a job: its checkpoints, outputs, report and predictions."""
