"""The Moreau client: towards argmin_w H_i(w) + rho/2 |w - u|^2, accurately or by local SGD.

With solver=sgd, rho=0 and alpha=1 the method is FAL.
"""

from typing import Literal

import torch

from clients import fal_moreau_solvers as solvers
from clients.fal import FALClient
from fedlab import methods
from fedlab.methods import (
    Broadcast,
    Cohort,
    Count,
    InputError,
    Model,
    NonNegative,
    Setup,
    Tensors,
    Update,
    backpropagate,
    under,
)
from fedlab.training.fit import training_scalars, usable_batches
from fedlab.training.schedules import scheduled

__all__ = ["FALMoreauClient"]


class FALMoreauClient(FALClient):
    class Options(methods.Options):
        solver: Literal["sgd", "accurate"] = "sgd"
        rho: NonNegative = 0.225
        inner_steps: Count = 100  # of the accurate solver, where no exact one applies

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._exact = solvers.has_exact_solver(setup.architectures[0], self.attack)
        if self.options.solver == "accurate":
            self.refuse_own_training()
            self.batch_size = None
            train = setup.config.train
            if not self.options.rho:
                raise InputError("method.solver=accurate needs method.rho above 0.")
            is_plain = train.optimizer == "sgd" and not (
                train.momentum or train.has_two_time_scales
            )
            if not is_plain or train.epochs > 1:
                raise InputError(
                    "method.solver=accurate brings its own optimizer: train.optimizer, "
                    "train.momentum, train.epochs, train.head_ratio and train.alternating do not "
                    "apply. See method.inner_steps."
                )

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys()
        if self.options.solver == "sgd":
            return idle | {"method.inner_steps": "it is for method.solver=accurate"}
        idle |= dict.fromkeys(
            ("train.batch_size", "train.shuffle"), "the solver takes full batches"
        )
        if self._exact:
            keys = (
                *("train.lr", "train.schedule", "train.warmup"),
                "method.inner_steps",
                "attack.kind",
                "attack.steps",
                "attack.step_size",
            )
            idle |= dict.fromkeys(keys, "this model's inner problem is solved exactly")
        return idle

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        if self.options.solver == "accurate":
            return self._solve(cohort, cohort.copies(received.shared))
        model = cohort.copies({name: received.shared[name] for name in self.averaged.weights})
        anchor, rho = under("anchor", received.shared), self.options.rho
        objective = backpropagate(self.loss).with_proximal_term(anchor, rho)
        return Update(self.fit(cohort, model, objective), model.weights)

    def _solve(self, cohort: Cohort, model: Model) -> Update:
        rho, train = self.options.rho, scheduled(self.setup.config.train, cohort.round)
        losses, errors = self.setup.like.new_zeros(2, len(cohort), dtype=torch.float64)
        for batch in usable_batches(cohort, size=None):
            active, these = batch.view_of(model, training=True), slice(len(batch))
            if self._exact:
                attack = self.attack.in_round(cohort.round)
                solved = solvers.solve_exactly(active, batch, attack, rho, train.weight_decay)
            else:
                gradient_fn, steps = backpropagate(self.loss), self.options.inner_steps
                solved = solvers.solve_annealed(active, batch, gradient_fn, rho, steps, train)
            losses[these], errors[these] = solved
        scalars = training_scalars(cohort, losses, None) | {"peak/inner_error": errors}
        return Update(scalars, model.weights)
