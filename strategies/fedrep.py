"""FedRep's server (Collins et al., 2021): FedAvg on the body. Heads never leave their clients."""

from fedlab.methods import Setup
from strategies.fedavg import FedAvg

__all__ = ["FedRep"]


class FedRep(FedAvg):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.averaged.require_body_and_head()
        self.model = {name: w for name, w in self.model.items() if name not in self.averaged.head}
