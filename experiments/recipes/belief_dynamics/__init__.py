"""The experiment behind `fedlab run method=belief_dynamics`."""
