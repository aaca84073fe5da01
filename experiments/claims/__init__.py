"""What `fedlab verify` checks, one module per method."""
