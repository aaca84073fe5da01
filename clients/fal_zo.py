"""The zeroth-order client: FAL's steps, with the attack and the gradient from forward passes.

A query is one sample's pass through one set of weights.
"""

import math
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from clients import fal_zo_estimators as estimators
from fedlab import methods
from fedlab.methods import (
    Batch,
    Broadcast,
    Client,
    Cohort,
    Count,
    Gradients,
    Model,
    Positive,
    Setup,
    Tensors,
    Update,
)
from fedlab.stacking.chain import ChainNetwork
from fedlab.stacking.model import LinearCall
from fedlab.stacking.steps import read_chain
from fedlab.training.attacks import Ascent, Attack

__all__ = ["FALZerothOrderClient"]


class FALZerothOrderClient(Client):
    needs_classes, backpropagates = True, False

    class Options(methods.Options):
        directions: Count = 50  # q, per training step
        perturb: Literal["activations", "weights"] = "activations"
        radius: Positive = 1e-3  # mu
        attack_estimator: Literal["activations", "jacobian", "random"] = "activations"
        attack_directions: Count = 10  # per sample and attack step, for the random estimator

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.attack = Attack.for_training(setup.config)
        self.refuse_own_training(but_for_batches=True)
        self.weight_copies = self.options.directions
        # Only in a chain is it known what each dense layer reads.
        chain = read_chain(self.averaged)
        self._chain = chain and ChainNetwork(self.averaged, chain)

    def idle_keys(self) -> dict[str, str]:
        idle = Attack.idle_keys(self.setup.config)
        if self.options.attack_estimator != "random":
            idle["method.attack_directions"] = "it is for method.attack_estimator=random"
        return idle

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        model, options = cohort.copies(received.shared), self.options
        attack = self.attack.in_round(cohort.round)
        queries = self.setup.like.new_zeros(len(cohort), dtype=torch.int64)

        def estimate(model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
            if attack.eps:
                ascent, attack_queries = self._ascent(model, batch)
                batch = replace(batch, x=attack.perturb(batch.x, ascent, batch.rng.child("attack")))
                queries[: len(batch)] += attack_queries
            losses, layers = None, list[LinearCall]()
            if self._chain and options.perturb == "activations":
                chain = replace(model, network=self._chain)
                losses, layers = estimators.dense_layers(self.loss, chain, batch)
            gradients, directions = estimators.weight_gradient(
                model, batch, options.directions, options.radius, layers
            )
            # One more pass gives the loss, and is the only one to update batch statistics.
            queries[: len(batch)] += (2 * directions + 1) * batch.counts
            return self.loss(model, batch) if losses is None else losses, gradients

        scalars = self.fit(cohort, model, estimate)
        return Update(scalars | {"total/queries": queries}, model.weights)

    def _ascent(self, model: Model, batch: Batch) -> tuple[Ascent, Tensor]:
        """The black-box attack's direction, and the queries that each client spends on it."""
        options, sample_steps = self.options, self.attack.steps * batch.counts
        if options.attack_estimator == "random":
            ascent = estimators.random_ascent(
                model, batch.y, options.attack_directions, options.radius
            )
            return ascent, 2 * options.attack_directions * sample_steps
        if options.attack_estimator == "activations" and self._chain and self._chain.first_layer:
            layer, chain = self._chain.first_layer, replace(model, network=self._chain)
            ascent = estimators.activation_ascent(chain, batch.y, layer, options.radius)
            return ascent, (model.all_weights[layer.weight].shape[1] + 1) * sample_steps
        ascent = estimators.jacobian_ascent(model, batch, options.radius)
        return ascent, 2 * math.prod(batch.x.shape[2:]) + sample_steps
