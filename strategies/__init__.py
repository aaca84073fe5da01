"""The server half of each federated method."""
