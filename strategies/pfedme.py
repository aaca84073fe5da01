"""pFedMe's server (Dinh et al., 2020): w <- (1 - beta) w + beta mean v_i."""

from collections.abc import Iterable

from fedlab import methods
from fedlab.methods import Metrics, Positive, Replies, only_sums
from strategies.fedavg import FedAvg

__all__ = ["PFedMe"]


class PFedMe(FedAvg):
    class Options(methods.Options):
        beta: Positive = 1.0

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        w, mean, beta = self.model, self.average(replies, self.model), self.options.beta
        self.model = mean | {
            name: w[name].lerp(mean[name], beta) for name in self.averaged.trainable
        }
        return {}
