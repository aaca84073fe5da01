"""The recipe of TruthRL."""
