"""The experiment behind `fedlab run method=keyvt`."""
