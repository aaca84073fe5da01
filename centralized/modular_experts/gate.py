"""The gate g(x), which weighs the experts for a whole sequence: pi_g(x) = sum_k g_k(x) pi_k(x).

It reads only the experts' log-probabilities of x, here called scores [..., experts].
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream

TRAINED = ("hidden.weight", "hidden.bias", "output.weight", "output.bias")
# Of the gate's first layer: units that start out nearly linear cannot tell similar scores apart.
_GAIN = 6


def blank_network(inputs: int, hidden: int, outputs: int, rng: Stream, like: Tensor) -> Tensors:
    """One tanh layer and an output layer of zeros, so that it starts by changing nothing."""
    weight = (2 * rng.uniform((hidden, inputs + 1), like)[0] - 1) / math.sqrt(inputs)
    tensors = (
        weight[:, :-1],
        weight[:, -1],
        like.new_zeros(outputs, hidden),
        like.new_zeros(outputs),
    )
    return {name: value.clone() for name, value in zip(TRAINED, tensors)}


def network(weights: Tensors, inputs: Tensor) -> Tensor:
    hidden = torch.tanh(inputs @ weights["hidden.weight"].T + weights["hidden.bias"])
    return hidden @ weights["output.weight"].T + weights["output.bias"]


def value_and_gradient(
    function: Callable[[Tensors], Tensor], weights: Tensors
) -> tuple[Tensor, Tensors]:
    with torch.enable_grad():
        leaves = {name: weights[name].detach().requires_grad_() for name in TRAINED}
        value = function(weights | leaves)
        return value.detach(), dict(zip(leaves, torch.autograd.grad(value, list(leaves.values()))))


def uniform_gate(experts: int, hidden: int, rng: Stream, like: Tensor) -> Tensors:
    scaling = {"centre": like.new_zeros(experts), "spread": like.new_ones(experts)}
    gate = blank_network(2 * experts, hidden, experts, rng, like)
    return {name: _GAIN * weights for name, weights in gate.items()} | scaling


def scaled_to(gate: Tensors, scores: Tensor) -> Tensors:
    """The gate, with its inputs standardised for scores like these."""
    return gate | {"centre": scores.mean(0), "spread": scores.std(0, correction=0).clamp(min=1e-3)}


def log_gate(gate: Tensors, scores: Tensor) -> Tensor:
    inputs = torch.cat([scores.softmax(-1), (scores - gate["centre"]) / gate["spread"]], dim=-1)
    return network(gate, inputs).log_softmax(-1)


def log_mixture(gate: Tensors, scores: Tensor) -> Tensor:
    """log pi_g(x). It is a probability only once it is divided by the total mass."""
    return (log_gate(gate, scores) + scores).logsumexp(-1)


def density_ratio(gate: Tensors, scores: Tensor) -> Tensor:
    """pi_g(x) / q(x), at most p, for q the experts' plain mean. Its mean under q is the mass."""
    return scores.shape[-1] * (log_gate(gate, scores).exp() * scores.softmax(-1)).sum(-1)
