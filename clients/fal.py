"""FAL's client: local steps on h(w) = max over |delta| <= eps of loss(w; x + delta, y).

At attack.eps=0 it is FedAvg's client.
"""

from torch import Tensor

from clients.fedavg import FedAvgClient
from fedlab.methods import Batch, Broadcast, Cohort, Model, Objective, Setup, backpropagate
from fedlab.training.attacks import Attack
from fedlab.training.compiled_attack import worst_inputs

__all__ = ["FALClient"]


class FALClient(FedAvgClient):
    needs_classes = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.require_input_gradients("Use method=fal_zo with eval.attack=null.")
        self.attack = Attack.for_training(setup.config)

    def idle_keys(self) -> dict[str, str]:
        return Attack.idle_keys(self.setup.config)

    def local_objective(self, cohort: Cohort, received: Broadcast) -> Objective:
        is_fedavg = not self.attack.eps and type(self).loss is FALClient.loss
        is_fedavg &= not cohort.private_training
        return backpropagate(super().loss if is_fedavg else self.loss)

    def loss(self, model: Model, batch: Batch) -> Tensor:
        attack = self.attack.in_round(batch.round)
        worst = worst_inputs(attack, model, batch, batch.rng.child("attack"))
        return self.task_loss(model.outputs(worst), batch)
