"""A causal router: weights over the experts for each token, from the prefix alone.

Its mixture is normalised by construction. Token scores are [sequences, length, experts].
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from centralized.modular_experts.gate import TRAINED, blank_network, network, value_and_gradient
from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.training.optimizers import adam_step

_HIDDEN, _BATCH, _LEARNING_RATE = 32, 64, 3e-3


def bayes_router(experts: int, rng: Stream, like: Tensor) -> Tensors:
    """Weighs the experts by their posterior, which is exactly the uniform gate."""
    return blank_network(experts + 1, _HIDDEN, experts, rng, like)


def log_weights(router: Tensors, prefix_scores: Tensor, progress: Tensor) -> Tensor:
    """For the experts' scores of the prefixes [..., experts], each `progress` of the way along."""
    progress = progress[..., None].expand(*prefix_scores.shape[:-1], 1)
    inputs = torch.cat([prefix_scores.softmax(-1), progress], dim=-1)
    return (prefix_scores.log_softmax(-1) + network(router, inputs)).log_softmax(-1)


def log_likelihood(router: Tensors, token_scores: Tensor) -> Tensor:
    length = token_scores.shape[1]
    before = F.pad(token_scores[:, :-1], (0, 0, 1, 0)).cumsum(1)
    progress = torch.arange(length).to(token_scores) / length
    return (log_weights(router, before, progress) + token_scores).logsumexp(-1).sum(1)


def distil(token_scores: Tensor, steps: int, rng: Stream) -> Tensors:
    """Structural Distillation: maximum likelihood on the teacher's own samples."""
    router = bayes_router(token_scores.shape[-1], rng.child("start"), token_scores)
    no_step = token_scores.new_zeros((), dtype=torch.int64)
    slots = {
        name: [torch.zeros_like(router[name]), torch.zeros_like(router[name]), no_step.clone()]
        for name in TRAINED
    }
    picks = (
        rng.child("batches").uniform((steps, _BATCH), token_scores.double())[0] * len(token_scores)
    ).long()
    for step, rows in enumerate(picks):
        batch = token_scores[rows]
        _, gradients = value_and_gradient(lambda w: -log_likelihood(w, batch).mean(), router)  # noqa: B023
        for name in TRAINED:
            adam_step(
                router[name], gradients[name], slots[name], _LEARNING_RATE * (1 - step / steps)
            )
    return router
