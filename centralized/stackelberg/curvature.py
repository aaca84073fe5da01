"""How sharply the body's objective is curved, with the head fixed and with it responding.

Phi(M) = f(M, w*(M)) has the Hessian f_MM - f_Mw f_ww^-1 f_wM at w*, which never exceeds f_MM there.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, cg, eigsh
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from centralized.stackelberg.follower import best_response, head_loss, with_ones
from centralized.stackelberg.parameters import find_head, split_parameters
from fedlab.support.errors import InputError

_DENSE_UP_TO = 20  # parameters: Lanczos needs room


class CurvatureReport(NamedTuple):
    """Largest eigenvalues of Hessians. A plain gradient step is stable below 2 over its own."""

    stackelberg: float  # of Phi
    body_at_current_head: float  # f_MM
    body_at_best_response: float
    head: float  # f_ww, at the best response
    current_loss: float
    stackelberg_loss: float  # Phi


class Curvature:
    """The blocks of f's Hessian at one head, as operators."""

    def __init__(
        self, features: Tensor, body: Sequence[Tensor], head: Tensor, y: Tensor, ridge: float
    ) -> None:
        self._parts = {"body": list(body), "head": [head := head.detach().requires_grad_()]}
        value = head_loss(features @ head.T, y) + ridge / 2 * head.square().sum()
        self.value = float(value.detach())
        self._slopes = {name: _gradient(value, part, True) for name, part in self._parts.items()}

    def block(self, rows: str, columns: str) -> LinearOperator:
        slope = self._slopes[columns]

        def times(vector: np.ndarray) -> np.ndarray:
            along = slope @ torch.from_numpy(np.ravel(vector).copy()).to(slope)
            return _gradient(along, self._parts[rows], False).numpy(force=True)

        return LinearOperator((len(self._slopes[rows]), len(slope)), times, dtype=float)

    def of_phi(self) -> LinearOperator:
        """At the best response only."""
        head = self.block("head", "head")
        inverse = LinearOperator(head.shape, lambda v: cg(head, v, rtol=1e-11)[0], dtype=float)
        response = self.block("body", "head") @ inverse @ self.block("head", "body")
        return self.block("body", "body") - response


def curvature_report(
    model: nn.Module, head: nn.Module | str, batch: tuple[Tensor, Tensor], ridge: float = 0.01
) -> CurvatureReport:
    """For `batch = (x, y)`, with the loss of `best_response`. The model must end in its linear
    `head`. It works on a copy in float64 and in eval mode, by Hessian-vector products.
    """
    current, best = curvatures(model, head, batch, ridge)
    return CurvatureReport(
        _largest(best.of_phi()),
        _largest(current.block("body", "body")),
        _largest(best.block("body", "body")),
        _largest(best.block("head", "head")),
        current.value,
        best.value,
    )


@torch.enable_grad()
def curvatures(
    model: nn.Module, head: nn.Module | str, batch: tuple[Tensor, Tensor], ridge: float
) -> tuple[Curvature, Curvature]:
    """At the model's own head, and at the best response."""
    model, layer = deepcopy((model, find_head(model, head)))
    if not isinstance(layer, nn.Linear):
        raise InputError(f"The head should be an nn.Linear, not a {type(layer).__name__}.")
    body, _ = split_parameters(model.double().eval(), layer)
    x, y = (
        each.double() if each.is_floating_point() else each for each in map(torch.as_tensor, batch)
    )
    calls: list[tuple[Tensor, Tensor]] = []
    layer.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output.clone())))
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernels have no second derivative
        outputs = model(x)
    if (
        len(calls) != 1
        or not isinstance(outputs, Tensor)
        or not torch.allclose(outputs.flatten(), calls[0][1].flatten(), equal_nan=True)
    ):
        raise InputError("The model should run its head once, and return that output as it is.")
    features, own = calls[0][0].flatten(0, -2), layer.weight
    if y.numel() != len(features) * (layer.out_features if y.is_floating_point() else 1) or (
        layer.out_features == 1 and not y.is_floating_point()
    ):
        raise InputError(
            f"y is {y.dtype} of shape {tuple(y.shape)}, for outputs of {tuple(outputs.shape)}. "
            "It should be floats of that shape, or each sample's class."
        )
    y = y.reshape(len(features), -1) if y.is_floating_point() else y.flatten()
    if layer.bias is not None:
        features, own = with_ones(features), torch.column_stack([own, layer.bias])
    best = best_response(features, y, ridge, classes=layer.out_features)
    return Curvature(features, body, own, y, ridge), Curvature(features, body, best, y, ridge)


def _gradient(value: Tensor, parameters: Sequence[Tensor], twice: bool) -> Tensor:
    found = torch.autograd.grad(
        value, parameters, retain_graph=True, create_graph=twice, materialize_grads=True
    )
    return torch.cat([each.flatten() for each in found])


def _largest(operator: LinearOperator) -> float:
    size = operator.shape[0]
    start = np.random.default_rng(0).standard_normal(size)
    with torch.enable_grad():
        if size <= _DENSE_UP_TO:
            return float(np.linalg.eigvalsh(operator @ np.eye(size))[-1])
        if not (operator @ start).any():  # as under a head of zeros
            return 0.0
        return float(eigsh(operator, 1, which="LA", v0=start, tol=1e-8)[0][0])
