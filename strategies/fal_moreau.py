"""FAL on the Moreau envelope (Yang et al., ICML 2026). The global model is the anchor u.

accurate: clients return p_i = argmin H_i(w) + rho/2 |w - u|^2;  u <- u + alpha (mean p_i - u)
sgd:      clients take local steps on that objective from w;  w <- mean w_i;  u <- u + alpha (w - u)
"""

from collections.abc import Iterable
from typing import Literal

from fedlab import methods
from fedlab.methods import (
    Broadcast,
    Clients,
    Metrics,
    Replies,
    Share,
    Tensors,
    only_sums,
    prefixed,
)
from strategies.fal import FAL

__all__ = ["FALMoreau"]

_DEFAULT_ALPHA = {"accurate": 1.0, "sgd": 0.5}


class FALMoreau(FAL):
    class Options(methods.Options):
        solver: Literal["sgd", "accurate"] = "sgd"
        alpha: Share | None = None  # the anchor's step; by default, the solver's own

    def start_from(self, weights: Tensors) -> None:
        self.model = weights
        if self.options.solver == "sgd":
            self.state = weights

    def broadcast(self, clients: Clients) -> Broadcast:
        if self.options.solver == "accurate":
            return Broadcast(self.model)
        anchor = {name: self.model[name] for name in self.setup.architectures[0].trainable}
        return Broadcast(self.state | prefixed("anchor", anchor))

    @only_sums
    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        mean = self.average(replies, self.state or self.model)
        if self.options.solver == "sgd":
            self.state = mean
        alpha = self.options.alpha or _DEFAULT_ALPHA[self.options.solver]
        self.model = {
            name: u.lerp(mean[name], alpha) if u.is_floating_point() else mean[name]
            for name, u in self.model.items()
        }
        return {}
