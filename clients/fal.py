"""FAL's client: local steps on h(w) = max over |delta| <= eps of loss(w; x + delta, y).

At attack.eps=0 it is FedAvg's client.
"""

from torch import Tensor

from clients.fedavg import FedAvgClient
from fedlab.methods import (
    Batch,
    Model,
    Setup,
)
from fedlab.training.attacks import Attack, white_box

__all__ = ["FALClient"]


class FALClient(FedAvgClient):
    needs_classes = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.require_input_gradients("Use method=fal_zo with eval.attack=null.")
        self.attack = Attack.for_training(setup.config)

    def idle_keys(self) -> dict[str, str]:
        return Attack.idle_keys(self.setup.config)

    def loss(self, model: Model, batch: Batch) -> Tensor:
        worst = self.attack.perturb(batch.x, white_box(model, batch.y), batch.rng.child("attack"))
        return self.task_loss(model.outputs(worst), batch)
