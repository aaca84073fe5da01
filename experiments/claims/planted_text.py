"""Domains with known laws, for the claims about modular experts."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import rel_entr, xlogy

from centralized.modular_experts.gate import TRAINED, uniform_gate
from experiments.claims.exact_gate import Array
from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.data.federated import FederatedData, shards_of

DOUBLE = torch.empty(0, dtype=torch.float64)


@dataclass(frozen=True)
class Instance:
    """Laws and experts as [domains, outcomes]. Each expert is its law mixed with more noise."""

    laws: Array
    experts: Array

    @classmethod
    def draw(cls, seed: int, domains: int, outcomes: int, concentration: float = 0.5) -> "Instance":
        rng = np.random.default_rng(seed)
        laws, noise = (
            rng.dirichlet(np.full(outcomes, concentration), domains),
            rng.dirichlet(np.ones(outcomes), domains),
        )
        shares = np.linspace(0.05, 0.8, domains)[:, None]
        return cls(laws, (1 - shares) * laws + shares * noise)

    @property
    def scores(self) -> torch.Tensor:
        return torch.from_numpy(np.log(self.experts.T))

    @property
    def entropies(self) -> Array:
        return -xlogy(self.laws, self.laws).sum(1)

    def divergences(self, law: Array) -> Array:
        """KL(p_k || law) for each domain; `law` may also be one for each."""
        return rel_entr(self.laws, law).sum(1)

    def jensen_shannon(self, weights: Array) -> float:
        return float(weights @ self.divergences(weights @ self.laws))


def constant_gate(weights: Array) -> Tensors:
    gate = uniform_gate(len(weights), 1, Stream.of(0), DOUBLE)
    return gate | {"output.bias": torch.from_numpy(np.log(weights))}


def random_gate(experts: int, seed: int, scale: float) -> Tensors:
    gate, rng = uniform_gate(experts, 8, Stream.of(0), DOUBLE), Stream.of(seed)
    return gate | {
        name: scale * rng.child(name).normal(gate[name].shape, DOUBLE)[0] for name in TRAINED
    }


def as_text(splits: dict[str, list[np.ndarray]]) -> FederatedData:
    """From each split's sequences [count, length], one block per client."""
    shards = {
        name: shards_of(
            [torch.from_numpy(b) for b in blocks], [torch.zeros(len(b)).long() for b in blocks]
        )
        for name, blocks in splits.items()
    }
    return FederatedData(shards, [], [str(k) for k in range(len(splits["train"]))], "natural", [])


def markov_text(
    transitions: Array, count: int, length: int, rng: np.random.Generator
) -> np.ndarray:
    x = np.zeros((count, length + 1), np.int64)
    for t in range(length):
        x[:, t + 1] = (transitions.cumsum(1)[x[:, t], :-1] < rng.random((count, 1))).sum(1)
    return x[:, 1:].copy()


def markov_log_likelihood(transitions: Array, x: np.ndarray) -> float:
    """The mean over sequences, which start from state 0 as `markov_text`'s do."""
    return float(np.log(transitions[np.pad(x, ((0, 0), (1, 0)))[:, :-1], x]).sum(1).mean())
