"""FedYogi (Reddi et al., 2021): FedAdam with  v <- v - (1 - beta2) d^2 sign(v - d^2)."""

from fedlab.methods import Scale, ServerTransform, Yogi
from strategies.fedadam import FedAdam

__all__ = ["FedYogi"]


class FedYogi(FedAdam):
    def transforms(self) -> list[ServerTransform]:
        keys = self.options
        return [Yogi(keys.beta1, keys.beta2, keys.tau), Scale(keys.server_lr)]
