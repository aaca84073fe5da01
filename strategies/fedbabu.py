"""FedBABU's server (Oh et al., 2022): FedAvg on the body. The head stays at its random start."""

from fedlab.methods import Tensors
from strategies.fedrep import FedRep

__all__ = ["FedBabu"]


class FedBabu(FedRep):
    def saved_model(self) -> Tensors:
        return self.averaged.state_dict(self.averaged.weights | self.model)
