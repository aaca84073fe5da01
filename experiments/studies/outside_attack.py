"""Robust accuracy by Foolbox, as a check on our own attack."""

import foolbox
import torch
from torch import Tensor, nn


def foolbox_accuracy(module: nn.Module, x: Tensor, y: Tensor, norm: str, eps: float) -> float:
    """Under Foolbox's PGD-20 with our step size, for inputs in [0, 1]."""
    torch.manual_seed(0)
    kind = foolbox.attacks.LinfPGD if norm == "linf" else foolbox.attacks.L2PGD
    model = foolbox.PyTorchModel(module.eval(), bounds=(0, 1), device=x.device)
    _, _, fooled = kind(rel_stepsize=2.5 / 20, steps=20)(model, x, y, epsilons=eps)
    return 1 - float(fooled.double().mean())
