"""FedPer's client (Arivazhagan et al., 2019): it trains its whole model, and keeps the head."""

from clients.fedavg import FedAvgClient
from fedlab.methods import Architecture

__all__ = ["FedPerClient"]


class FedPerClient(FedAvgClient):
    def is_private(self, name: str, architecture: Architecture) -> bool:
        return name in architecture.head
