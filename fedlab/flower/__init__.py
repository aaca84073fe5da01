"""The adapter between stacked tensors and Flower's messages."""
