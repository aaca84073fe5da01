"""Per-sample losses, for logits [..., samples, classes] and labels [..., samples]."""

import torch
from torch import Tensor


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    # With classes before samples, the softmax is vectorised over the samples.
    log_probabilities = logits.mT.log_softmax(-2)
    return -log_probabilities.gather(-2, y.expand(logits.shape[:-1]).unsqueeze(-2)).squeeze(-2)


def sample_losses(outputs: Tensor, y: Tensor) -> Tensor:
    """Cross-entropy for classes, and the squared error for real targets."""
    return (outputs[..., 0] - y).square() if y.is_floating_point() else cross_entropy(outputs, y)


def mean_loss_and_slopes(outputs: Tensor, y: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Each client's mean of `sample_losses` by `shares`, and its gradient in the outputs."""
    if y.is_floating_point():
        errors = outputs[..., 0] - y
        return (errors.square() * shares).sum(-1), (2 * errors * shares)[..., None]
    log_probabilities, labels = outputs.mT.log_softmax(-2), y.unsqueeze(-2)
    against = -shares.unsqueeze(-2)
    losses = log_probabilities.gather(-2, labels).mul_(against).sum((-2, -1))
    at_labels = torch.zeros_like(log_probabilities).scatter_(-2, labels, against)
    # Autograd's own kernel, so that these slopes round as a custom loss's would.
    slopes = torch._log_softmax_backward_data(at_labels, log_probabilities, -2, outputs.dtype)
    return losses, slopes.mT


def wrong_log_odds(logits: Tensor, y: Tensor) -> Tensor:
    """log((1 - p_y) / p_y). It rises with cross-entropy, and its gradient points the same way,
    but does not round to zero on a confident prediction, which would blunt an attack.
    """
    index = y.expand(logits.shape[:-1]).unsqueeze(-1)
    return logits.scatter(-1, index, -torch.inf).logsumexp(-1) - logits.gather(-1, index)[..., 0]
