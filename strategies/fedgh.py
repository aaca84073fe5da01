"""FedGH's server (Yi et al., 2023): it trains the head on the clients' class means."""

from collections.abc import Iterable

from torch import Tensor
from torch.nn import functional as F

from fedlab import methods
from fedlab.methods import (
    Count,
    InputError,
    Metrics,
    Positive,
    Replies,
    Setup,
    Tensors,
    descend,
    prototypes,
)
from strategies.lg_fedavg import LgFedAvg

__all__ = ["FedGh"]


class FedGh(LgFedAvg):
    class Options(methods.Options):
        server_lr: Positive = 0.01
        server_epochs: Count = 1
        server_batch_size: Count = 10

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.state["weight"].shape != (len(setup.classes), prototypes.feature_width(setup)):
            raise InputError("method=fedgh needs a last layer with one output for each class.")

    def screen(self, replies: Replies) -> None:
        prototypes.screen(replies, self.state["weight"])

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        def loss(head: Tensors, means: Tensor, classes: Tensor) -> Tensor:
            return F.cross_entropy(F.linear(means, head["weight"], head.get("bias")), classes)

        sent, keys = prototypes.labelled(replies, len(self.setup.classes)), self.options
        self.state, last = descend(
            *(loss, self.state, sent, self.rng),
            lr=keys.server_lr,
            epochs=keys.server_epochs,
            batch_size=keys.server_batch_size,
        )
        return {"server_loss": last}
