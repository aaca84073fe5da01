"""What clients compute: batches, optimizers, attacks and scores."""
