"""Federated adversarial learning (Yang et al., ICML 2026): the server averages, as in FedAvg."""

from fedlab.errors import InputError
from fedlab.setup import Setup
from strategies.fedavg import FedAvg

__all__ = ["FAL"]


class FAL(FedAvg):
    def __init__(self, setup: Setup) -> None:
        if setup.config.attack.eps is None:
            raise InputError(f"method={setup.config.method.name} needs a radius in attack.eps.")
        super().__init__(setup)
