"""FedAdam (Reddi et al., 2021), without bias correction as there.

With d = mean w_i - w:
    m <- beta1 m + (1 - beta1) d;    v <- beta2 v + (1 - beta2) d^2
    w <- w + server_lr m / (sqrt v + tau)
"""

from fedlab import methods
from fedlab.methods import Adam, BelowOne, Positive, Scale, ServerTransform
from strategies.fedopt import FedOpt

__all__ = ["FedAdam"]


class FedAdam(FedOpt):
    class Options(methods.Options):
        server_lr: Positive = 0.01
        beta1: BelowOne = 0.9
        beta2: BelowOne = 0.99
        tau: Positive = 1e-3

    def transforms(self) -> list[ServerTransform]:
        keys = self.options
        return [Adam(keys.beta1, keys.beta2, keys.tau), Scale(keys.server_lr)]
