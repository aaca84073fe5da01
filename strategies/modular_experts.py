"""A robust gate over frozen experts (Cortes et al., ICML 2026), by Stochastic Primal-Dual.

    min over gates with total mass Z = 1,  max over lambda,  of  sum_k lambda_k l_k

    lambda_k <- lambda_k exp(eta_lambda a_k),  with a_k = l_k - r_k ("excess") or l_k ("nll")
    mu       <- mu + eta_mu (Z - 1)
    gate     <- an Adam step on  sum_k lambda_k l_k + mu (Z - 1) + penalty/2 (Z - 1)^2

Z is estimated on sequences that the server samples from the experts. The iterates of a game circle
its saddle point and their mean approaches it, so the model is a mean that favours late rounds.
"""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from centralized.modular_experts.gate import (
    TRAINED,
    density_ratio,
    scaled_to,
    uniform_gate,
    value_and_gradient,
)
from centralized.modular_experts.loading import expert_from, screen_upload
from centralized.modular_experts.mixture import Mixture
from fedlab import methods
from fedlab.config.schema import Whole
from fedlab.core.memory import require_memory
from fedlab.core.randomness import Stream
from fedlab.core.screening import require_scalars
from fedlab.methods import (
    Broadcast,
    Clients,
    Count,
    Findings,
    InputError,
    Inspect,
    Metrics,
    NonNegative,
    Replies,
    Setup,
    Strategy,
    Tensors,
    prefixed,
    require_layout,
    under,
)
from fedlab.tasks.totals import Totals
from fedlab.training.optimizers import adam_step
from strategies.modular_experts_export import distil_and_describe

__all__ = ["ModularExperts"]

_RECENCY = 3  # step t weighs about t^3 in the mean, whatever the number of rounds


class ModularExperts(Strategy):
    needs_everyone = True

    class Options(methods.Options):
        adversary: Literal["excess", "nll"] = "excess"
        hidden: Count = 32
        gate_lr: NonNegative = 0.01
        adversary_lr: NonNegative = 0.05  # for losses in nats per sequence
        multiplier_lr: NonNegative = 0.05
        penalty: NonNegative = 3.0
        pool: Count = 2000  # sequences per expert for Z in training; as many again, for scoring
        mass_batch: Count = 1024
        distil_sequences: Count = 1000
        distil_steps: Whole = 300

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        experts, like = len(setup.clients), setup.like
        if len(setup.architectures) not in (1, experts):
            raise InputError(
                f"model.source should name one model, or one for each of {experts} clients."
            )
        if setup.config.rounds < 2:
            raise InputError("Round 1 only trains the experts, so rounds must be at least 2.")
        length = setup.architectures[0].input_shape[0]
        for key in ("pool", "distil_sequences"):
            count = getattr(self.options, key)
            require_memory(4 * count * length * experts, f"method.{key}={count}")
        require_memory(16 * self.options.hidden * experts, f"method.hidden={self.options.hidden}")
        self._rng = Stream.of(setup.config.seed)
        self.model = uniform_gate(experts, self.options.hidden, self._rng.child("gate"), like)
        self.state = {
            "round": torch.tensor(0),
            "log_lambda": like.new_full((experts,), -math.log(experts)),
            "mu": like.new_ones(()),
            "pool": like.new_zeros(0),
            "fresh": like.new_zeros(0),
        }
        for name in TRAINED:
            zeros = torch.zeros_like(self.model[name])
            steps = like.new_zeros((), dtype=torch.int64)
            slots = {"momentum": zeros, "variance": zeros.clone(), "steps": steps}
            self.state |= prefixed(f"adam/{name}", slots)
            self.state[f"iterate/{name}"] = self.model[name].clone()
        for k in range(experts):
            weights = setup.architecture_of(k).weights
            self.state |= prefixed(
                f"expert/{k}", {name: w.new_empty(0) for name, w in weights.items()}
            )

    @property
    def iterate(self) -> Tensors:
        """The gate that trains."""
        return self.model | under("iterate", self.state)

    def broadcast(self, clients: Clients) -> Broadcast:
        shared = prefixed("gate", self.iterate) if self.state["round"] else {}
        if self.state["round"] == 1:
            for k in sorted(set(range(len(self.setup.clients))) - set(clients)):
                shared |= prefixed(f"expert/{k}", under(f"expert/{k}", self.state))
        return Broadcast(shared)

    def for_evaluation(self, clients: Clients) -> Broadcast:
        return Broadcast(prefixed("gate", self.model) if self.state["round"] > 1 else {})

    def screen(self, replies: Replies) -> None:
        if self.state["round"]:
            require_layout(replies.arrays, {name: self.model[name] for name in TRAINED})
            require_scalars(replies, "gate_loss", "own_loss")
        else:
            screen_upload(self.setup.architecture_of(int(replies.clients[0])), replies.ragged)

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        ordered = sorted(replies, key=lambda reply: reply.clients[0])
        self.state["round"] = self.state["round"] + 1
        if self.state["round"] == 1:
            self._receive_experts(ordered)
            return {}
        options, state = self.options, self.state
        losses, own = (
            torch.cat([reply.scalars[name] for reply in ordered]).to(state["mu"])
            for name in ("gate_loss", "own_loss")
        )
        advantages = losses - own if options.adversary == "excess" else losses
        tilted = state["log_lambda"] + options.adversary_lr * advantages
        state["log_lambda"], weights = tilted.log_softmax(0), tilted.softmax(0)

        gate, batch = self.iterate, self._mass_batch()
        mass, mass_gradients = value_and_gradient(lambda g: density_ratio(g, batch).mean(), gate)
        state["mu"] = state["mu"] + options.multiplier_lr * (mass - 1)
        pressure = state["mu"] + options.penalty * (mass - 1)
        step = int(state["round"]) - 1
        for name in TRAINED:
            gradients = torch.cat([reply.arrays[name] for reply in ordered])
            gradient = torch.tensordot(weights, gradients, 1) + pressure * mass_gradients[name]
            slots = [state[f"adam/{name}/{slot}"] for slot in ("momentum", "variance", "steps")]
            adam_step(gate[name], gradient, slots, options.gate_lr)
            self.model[name] = self.model[name].lerp(gate[name], (_RECENCY + 1) / (_RECENCY + step))
        named = {f"lambda/{name}": w for name, w in zip(self.setup.clients, weights.tolist())}
        return {"mu": float(state["mu"]), **named}

    def mixture(self) -> Mixture:
        experts = [
            expert_from(self.setup.architecture_of(k), under(f"expert/{k}", self.state))
            for k in range(len(self.setup.clients))
        ]
        return Mixture(experts, self.model, self.setup.architectures[0].input_shape[0])

    def mass(self) -> float:
        """Z, on samples that training never saw."""
        return float(density_ratio(self.model, self.state["fresh"]).double().mean())

    def assess(self, totals: Totals) -> tuple[Metrics, list[float | None]]:
        """Nats per token of pi_g / Z: without the division, inflating the mass would look good."""
        (metrics, own), clients = super().assess(totals), self.setup.clients
        if "loss" not in metrics:
            return metrics, [None] * len(clients)
        mass = self.mass()
        shift = math.log(mass) / self.setup.architectures[0].input_shape[0]
        losses = [None if loss is None else loss + shift for loss in own]
        named = {f"loss/{name}": loss for name, loss in zip(clients, losses) if loss is not None}
        worst = max(named.values())
        return metrics | {
            "loss": metrics["loss"] + shift,
            "worst_loss": worst,
            "mass": mass,
            **named,
        }, losses

    def curves(self) -> dict[str, list[str]]:
        return {
            "Loss by domain (nats per token)": [f"loss/{name}" for name in self.setup.clients],
            "The adversary's weights": [f"lambda/{name}" for name in self.setup.clients],
            "Total mass on fresh samples, and its multiplier": ["mass", "mu"],
        }

    def saved_model(self) -> Tensors:
        return self.model

    def comparable(self) -> Tensors:
        return {name: self.model[name] for name in TRAINED}

    def findings(self, inspect: Inspect) -> Findings | None:
        if self.state["round"] < 2:
            return None
        uploads = [under(f"expert/{k}", self.state) for k in range(len(self.setup.clients))]
        return distil_and_describe(
            self.setup, self.options, self.mixture(), uploads, self.mass(), inspect
        )

    def _receive_experts(self, replies: list[Replies]) -> None:
        for k, reply in enumerate(replies):
            self.state |= prefixed(
                f"expert/{k}", {name: r.rows for name, r in reply.ragged.items()}
            )
        mixture = self.mixture()
        for name in ("pool", "fresh"):
            self.state[name] = mixture.scores(
                mixture.from_each(self.options.pool, self._rng.child(name))
            )
        self.model = scaled_to(self.model, self.state["pool"])

    def _mass_batch(self) -> Tensor:
        """Equally many sequences of each expert, so that the choice of expert adds no noise."""
        experts = len(self.setup.clients)
        keys = self._rng.child("mass", int(self.state["round"])).bits(self.options.pool)[0]
        rows = np.argsort(keys)[: max(1, self.options.mass_batch // experts)]
        return self.state["pool"].unflatten(0, (-1, experts))[rows].flatten(0, 1)
