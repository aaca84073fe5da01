"""The client half of each federated method."""
