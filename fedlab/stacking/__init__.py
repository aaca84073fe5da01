"""Running many clients' copies of one architecture as one model."""
