"""FedRep's server (Collins et al., 2021): FedAvg on the body. Heads never leave their clients."""

from fedlab.models.head import split_head
from fedlab.setup import Setup
from strategies.fedavg import FedAvg

__all__ = ["FedRep"]


class FedRep(FedAvg):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.model, _ = split_head(self.averaged)
