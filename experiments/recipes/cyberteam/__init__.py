"""The experiment behind `fedlab run method=cyberteam`."""
