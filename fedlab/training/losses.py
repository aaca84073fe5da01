"""Per-sample losses, for logits [..., samples, classes] and labels [..., samples]."""

import torch
from torch import Tensor
from torch.nn import functional as F


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    # With classes before samples, the softmax is vectorised over the samples.
    log_probabilities = logits.mT.log_softmax(-2)
    return -log_probabilities.gather(-2, y.expand(logits.shape[:-1]).unsqueeze(-2)).squeeze(-2)


def wrong_log_odds(logits: Tensor, y: Tensor) -> Tensor:
    """log((1 - p_y) / p_y). It rises with cross-entropy, and its gradient points the same way,
    but does not round to zero on a confident prediction, which would blunt an attack.
    """
    index = y.expand(logits.shape[:-1]).unsqueeze(-1)
    return logits.scatter(-1, index, -torch.inf).logsumexp(-1) - logits.gather(-1, index)[..., 0]


def label_losses(logits: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the loss at each position, for `logits` [..., positions, outputs].

    Rival classes have the cross-entropy. Labels `y` of the logits' shape each have a binary one,
    in which `weights` scale the positive cases, and the mean is taken over those that are not -1.
    """
    if y.shape == logits.shape:
        losses = F.binary_cross_entropy_with_logits(
            logits, y.to(logits), pos_weight=weights, reduction="none"
        )
        return (losses * (y >= 0)).sum(-1) / (y >= 0).sum(-1).clamp(min=1)
    if logits.stride(-1) > 1:  # the classes of an image lie apart
        return cross_entropy(logits, y)
    return -logits.log_softmax(-1).gather(-1, y[..., None])[..., 0]


def cox_losses(risks: Tensor, times: Tensor, real: Tensor) -> Tensor:
    """Return log(sum of exp(risk_j) over all j with time_j >= time_i) - risk_i for each sample i.

    Equal times share one risk set, which is Breslow's rule. Samples lie along the last axis.
    """
    ordered, order = (-times).masked_fill(~real, torch.inf).sort(stable=True)
    sums = risks.gather(-1, order).logcumsumexp(-1)  # padding comes last, and so is in no sum
    return (
        sums.gather(
            -1, (torch.searchsorted(ordered, -times.contiguous(), right=True) - 1).clamp(min=0)
        )
        - risks
    )
