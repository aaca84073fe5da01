"""Federated adversarial learning (Yang et al., ICML 2026): the server averages, as in FedAvg."""

from strategies.fedavg import FedAvg

__all__ = ["FAL"]


class FAL(FedAvg):
    """What makes it adversarial happens on the clients."""
