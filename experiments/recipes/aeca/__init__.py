"""The experiment behind `fedlab run method=aeca`."""
