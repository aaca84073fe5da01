"""The experiment behind `fedlab run method=slash`."""
