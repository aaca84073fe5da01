"""The experiment behind `fedlab run method=disppo`."""
