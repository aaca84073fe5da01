"""The experiment behind `fedlab run method=bg_mcts`."""
