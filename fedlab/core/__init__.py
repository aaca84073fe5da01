"""What every layer shares: stacked tensors, randomness, worker threads and saved objects."""
