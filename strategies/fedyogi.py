"""FedYogi (Reddi et al., 2021): FedAdam with  v <- v - (1 - beta2) d^2 sign(v - d^2)."""

from torch import Tensor

from strategies.fedadam import FedAdam

__all__ = ["FedYogi"]


class FedYogi(FedAdam):
    def towards(self, v: Tensor, squares: Tensor) -> Tensor:
        return squares * (squares - v).sign()
