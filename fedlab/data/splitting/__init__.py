"""The one place that decides which samples are for training, validation and testing."""
