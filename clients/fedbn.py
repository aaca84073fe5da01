"""FedBN's client (Li et al., 2021): it keeps its BatchNorm layers, weights and statistics alike."""

from torch import nn

from clients.fedavg import FedAvgClient
from fedlab.methods import Architecture, InputError, Setup

__all__ = ["FedBnClient"]


class FedBnClient(FedAvgClient):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if not self.initial_state(self.averaged):
            raise InputError(
                f"The model {self.averaged.label} has no BatchNorm layer, so method=fedbn would "
                "be FedAvg. Choose one that has, such as model=mlp_bn."
            )

    def is_private(self, name: str, architecture: Architecture) -> bool:
        layer = architecture.module.get_submodule(name.rpartition(".")[0])
        return isinstance(layer, nn.modules.batchnorm._BatchNorm)
