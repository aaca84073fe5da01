"""One training run, cut to many budgets."""
