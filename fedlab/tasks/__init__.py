"""What a model predicts: its loss, its metrics and how its outputs are read."""
