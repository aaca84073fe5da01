"""Accurate solvers for p = argmin_w H(w) + rho/2 |w - u|^2, where H is a robust training loss.

Each starts from `model`, which holds u, leaves p there, and returns H(p) and an estimate of the
distance to the true p. Weight decay counts as part of H.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.config.schema import Train
from fedlab.methods import (
    Architecture,
    Batch,
    Model,
)
from fedlab.stacking.chain import ChainNetwork
from fedlab.support.cancellation import stop_if_cancelled
from fedlab.training.attacks import Attack
from fedlab.training.gradients import GradientFn

_EXACT_TOLERANCE = 1e-11
_MOST_EXACT_STEPS = 50_000


def solve_annealed(
    model: Model, batch: Batch, gradient_fn: GradientFn, rho: float, steps: int, train: Train
) -> tuple[Tensor, Tensor]:
    """Full-batch Nesterov steps whose size falls from `train.lr` to zero.

    Momentum converges fast where H is smooth; the falling step stills the chatter at its kinks.
    """
    weights = model.parameters
    anchors = {name: value.clone() for name, value in weights.items()}
    previous = {name: value.clone() for name, value in weights.items()}
    late_sum = {name: torch.zeros_like(value) for name, value in weights.items()}
    late_steps = max(1, steps // 5)
    root = math.sqrt(train.lr * rho / (1 + train.lr * rho))
    momentum = min((1 - root) / (1 + root), 0.9)
    for step in range(steps):
        stop_if_cancelled()
        lr = train.lr * min(1.0, 2 * (1 - step / steps)) ** 2
        # New dropout masks, or the solver would fit one mask for each sample.
        losses, gradients = gradient_fn(
            replace(model, noise=model.noise.child("step", step)), batch
        )
        for name, gradient in gradients.items():
            weight = weights[name]
            slope = gradient.add_to(weight * (train.weight_decay + rho) - rho * anchors[name])
            if step >= steps - late_steps:
                late_sum[name] += slope
            landed = weight - lr / (1 + lr * rho) * slope
            ahead = momentum if step < steps - 1 else 0.0
            weight.copy_(landed + ahead * (landed - previous[name]))
            previous[name] = landed
    # At a kink no single gradient vanishes, but their mean does.
    squares = sum(value.reshape(len(batch), -1).square().sum(1) for value in late_sum.values())
    return losses, torch.as_tensor(squares).sqrt() / (late_steps * rho)


def has_exact_solver(architecture: Architecture, attack: Attack) -> bool:
    """True for logistic regression on two classes under an L-infinity attack."""
    dense = ChainNetwork.recognise(architecture)
    two_classes = len(architecture.weights[architecture.trainable[0]]) == 2
    is_logistic = dense is not None and dense.is_affine and two_classes
    return is_logistic and attack.norm == "linf" and not architecture.gradient_hooks


def solve_exactly(
    model: Model, batch: Batch, attack: Attack, rho: float, weight_decay: float
) -> tuple[Tensor, Tensor]:
    """The worst input is a corner of the box, so no attack is run.

    With v = w_1 - w_0 split as a - b for a, b >= 0, the worst margin is linear in (a, b). That
    leaves a smooth, strongly convex problem, solved by projected Nesterov steps in float64.
    """
    weight, bias = model.parameters.values()
    shrink = rho / (rho + weight_decay)  # weight decay pulls the anchor in and stiffens the pull
    anchor = torch.cat([weight, bias[..., None]], dim=-1).double() * shrink
    stiffness = (rho + weight_decay) / 2  # |W - U|^2 = (|v - v_u|^2 + |sum - sum_u|^2) / 2
    v_anchor = anchor[:, 1] - anchor[:, 0]
    target = torch.cat([v_anchor, -v_anchor], dim=-1)

    low, high = (F.pad(end, (0, 1), value=1.0) for end in attack.box(batch.x.flatten(2).double()))
    positive = (batch.y == 1)[..., None]
    worst = torch.where(positive, torch.cat([low, -high], -1), torch.cat([-high, low], -1))
    worst = worst * batch.mask[..., None]
    counts = batch.counts.clamp(min=1).double()[:, None]
    smoothness = torch.linalg.matrix_norm(worst, 2)[:, None] ** 2 / (4 * counts) + stiffness
    root = (stiffness / smoothness).sqrt()

    point = ahead = target.clamp(min=0)
    for _ in range(_MOST_EXACT_STEPS):
        stop_if_cancelled()
        errors = torch.sigmoid(-(ahead[:, None] @ worst.mT))
        slope = stiffness * (ahead - target) - (errors @ worst)[:, 0] / counts
        landed = (ahead - slope / smoothness).clamp(min=0)
        distance = 2 * ((landed - ahead) * smoothness).norm(dim=1) / stiffness  # a true bound
        point, ahead = landed, landed + (1 - root) / (1 + root) * (landed - point)
        if not distance.max() > _EXACT_TOLERANCE:
            break

    a, b = point.chunk(2, dim=-1)
    solution = anchor.mean(1, keepdim=True) + torch.stack([b - a, a - b], dim=1) / 2
    weight.copy_(solution[..., :-1])
    bias.copy_(solution[..., -1])
    return batch.mean(F.softplus(-(point[:, None] @ worst.mT)[:, 0])), distance
