"""FedAvgM (Hsu et al., 2019):  v <- momentum v + (mean w_i - w);  w <- w + server_lr v."""

from fedlab import methods
from fedlab.methods import BelowOne, Momentum, Positive, Scale, ServerTransform
from strategies.fedopt import FedOpt

__all__ = ["FedAvgM"]


class FedAvgM(FedOpt):
    class Options(methods.Options):
        server_lr: Positive = 1.0
        momentum: BelowOne = 0.9

    def transforms(self) -> list[ServerTransform]:
        keys = self.options
        return [Momentum(keys.momentum), Scale(keys.server_lr)]
