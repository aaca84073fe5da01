"""FedTGP's server (Zhang et al., 2024): it trains the global prototypes G_c = MLP(e_c).

Each upload P of class y is classified by the logits -(|P - G_c| + margin [c = y]). The margin is
the largest distance from a class's mean upload to that of its nearest other class, up to a cap.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab import methods
from fedlab.methods import (
    Count,
    Metrics,
    NonNegative,
    Positive,
    Replies,
    Setup,
    Stream,
    Tensors,
    descend,
    prefixed,
    prototypes,
    under,
)
from strategies.fedproto import FedProto

__all__ = ["FedTgp"]


class FedTgp(FedProto):
    class Options(methods.Options):
        max_margin: NonNegative = 100.0
        server_lr: Positive = 0.01
        server_epochs: Count = 100
        server_batch_size: Count = 10

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        (classes, width), rng = self.state["prototypes"].shape, Stream.of(setup.config.seed)
        self.state["net/e"] = rng.child("e").normal([classes, width], setup.like)[0]
        for name, axes in {"w1": 2, "b1": 1, "w2": 2, "b2": 1}.items():  # as nn.Linear starts
            drawn = rng.child(name).uniform([width] * axes, setup.like)[0]
            self.state[f"net/{name}"] = (2 * drawn - 1) / width**0.5

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        sent, keys = prototypes.labelled(replies, len(self.setup.classes)), self.options
        margin = min(_widest_gap(*sent), keys.max_margin)

        def loss(net: Tensors, p: Tensor, y: Tensor) -> Tensor:
            distances = (p[:, None] - _generated(net)).norm(dim=-1)
            return F.cross_entropy(-distances - margin * F.one_hot(y, distances.shape[1]).to(p), y)

        net, last = descend(
            *(loss, under("net", self.state), sent, self.rng),
            lr=keys.server_lr,
            epochs=keys.server_epochs,
            batch_size=keys.server_batch_size,
        )
        self.state |= prefixed("net", net) | {"prototypes": _generated(net)}
        self.state["holds"][:, sent[1].unique()] = True  # every client gets every known class
        return {"margin": margin, "server_loss": last}


def _generated(net: Tensors) -> Tensor:
    return F.linear(F.linear(net["e"], net["w1"], net["b1"]).relu(), net["w2"], net["b2"])


def _widest_gap(uploads: Tensor, classes: Tensor) -> float:
    if len(means := [uploads[classes == each].mean(0) for each in classes.unique()]) < 2:
        return 0.0
    distances = ((stacked := torch.stack(means))[:, None] - stacked).norm(dim=-1)
    return float(distances.fill_diagonal_(torch.inf).amin(1).max())
