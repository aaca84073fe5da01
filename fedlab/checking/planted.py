"""Quadratic and logistic federations, whose constants are known exactly.

Client i's loss F_i is the mean over its samples, and F = sum_i p_i F_i by their shares. A model is
one linear layer, as a vector of its weights row by row and then its biases.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedlab.composing.federated import compose
from fedlab.data.federated import FederatedData
from fedlab.support.errors import InputError
from fedlab.tasks.lookup import load_data

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Planted:
    smoothness: float  # L, the largest curvature of any F_i anywhere
    convexity: float  # mu, the least
    optimum: Array  # w*, the minimiser of F
    least_loss: float  # F(w*)
    heterogeneity: float  # sum_i p_i |grad F_i(w*)|^2
    variance: float  # sum_i p_i E|grad f(w*, sample) - grad F_i(w*)|^2, for one sample of client i
    x: list[Array] = field(repr=False)  # each client's inputs
    y: list[Array] = field(repr=False)
    keys: tuple[str, ...] = field(repr=False)  # of the model and the loss

    def load(self) -> FederatedData:
        client = np.repeat(np.arange(len(self.x)), list(map(len, self.x)))
        x, y = np.concatenate(self.x), np.concatenate(self.y)
        with (
            tempfile.TemporaryDirectory() as folder
        ):  # a run needs a test set, so it gets a token one
            np.savez(
                path := Path(folder, "planted.npz"),
                x=x,
                y=y,
                client=client,
                x_test=-x[:2],
                y_test=y[:2],
            )
            return load_data(compose([*self.keys, f"data.path={path}", "dtype=float64"]))


def quadratic(
    clients: int | Sequence[int] = 8,
    *,
    dimension: int = 4,
    spread: float = 1.0,
    skew: float = 3.0,
    noise: float = 0.0,
    seed: int = 0,
) -> Planted:
    """Return least squares for `clients` of 20 samples each, or of the listed sizes.

    Args:
        dimension: The inputs of a sample.
        spread: The deviation of the clients' own true weights around a common one.
        skew: Each client scales each input, so that its variance differs up to this many times.
        noise: The deviation of the targets around a client's own line.
    """
    rng, x, truths = _draw(clients, dimension, spread, skew, seed)
    padded = list(map(_with_ones, x))
    y = [own @ w + noise * rng.standard_normal(len(own)) for own, w in zip(padded, truths)]
    optimum = np.linalg.lstsq(np.concatenate(padded), np.concatenate(y))[0]
    errors = [own @ optimum - targets for own, targets in zip(padded, y)]
    curvatures = np.array([np.linalg.eigvalsh(2 * own.T @ own / len(own)) for own in padded])
    return Planted(
        *(float(curvatures.max()), max(0.0, float(curvatures.min())), optimum),
        float(np.square(np.concatenate(errors)).mean()),
        *_dispersions([2 * each[:, None] * own for each, own in zip(errors, padded)]),
        x=x,
        y=y,
        keys=("data=file", "data.task=regression", "model=linear"),
    )


def logistic(
    clients: int | Sequence[int] = 8,
    *,
    dimension: int = 4,
    spread: float = 1.0,
    skew: float = 3.0,
    decay: float = 0.1,
    seed: int = 0,
) -> Planted:
    """Return two classes under cross-entropy plus decay/2 |w|^2. The rest is as for `quadratic`.

    The layer has two rows. The loss reads their difference d, and at the optimum they are -+d/2.
    """
    if not decay > 0:
        raise InputError("decay should be above 0, or there may be no optimum.")
    rng, x, truths = _draw(clients, dimension, spread, skew, seed)
    padded = list(map(_with_ones, x))
    y = [1 * (own @ w > rng.logistic(size=len(own))) for own, w in zip(padded, truths)]
    inputs, labels, d = np.concatenate(padded), np.concatenate(y), np.zeros(dimension + 1)
    for _ in range(100):  # Newton's method
        p = _sigmoid(inputs @ d)
        hessian = (inputs.T * p * (1 - p)) @ inputs / len(p) + decay / 2 * np.eye(len(d))
        d -= np.linalg.solve(hessian, inputs.T @ (p - labels) / len(p) + decay / 2 * d)
    halves = [
        (_sigmoid(own @ d) - ones)[:, None] * own + decay * d / 2 for own, ones in zip(padded, y)
    ]
    # The curvature is largest at w = 0, and the sum of the two rows feels the decay alone.
    largest = max(float(np.linalg.eigvalsh(own.T @ own / len(own))[-1]) for own in padded)
    return Planted(
        *(largest / 2 + decay, decay, np.r_[-d[:-1], d[:-1], -d[-1], d[-1]] / 2),
        float(np.logaddexp(0, (1 - 2 * labels) * (inputs @ d)).mean() + decay / 4 * d @ d),
        *_dispersions([np.hstack([-each, each]) for each in halves]),
        x=x,
        y=y,
        keys=(
            "data=file",
            "data.task=classification",
            "model=linear",
            f"train.weight_decay={decay}",
        ),
    )


def _draw(
    clients: int | Sequence[int], dimension: int, spread: float, skew: float, seed: int
) -> tuple[np.random.Generator, list[Array], Array]:
    sizes = [20] * clients if isinstance(clients, int) else list(clients)
    if min(sizes, default=0) < 1 or dimension < 1 or not (spread >= 0 and skew >= 1):
        raise InputError("A planted federation needs samples, inputs, spread >= 0 and skew >= 1.")
    rng = np.random.default_rng(seed)
    scales = skew ** rng.uniform(-0.5, 0, (len(sizes), dimension))
    x = [own * rng.standard_normal((size, dimension)) for size, own in zip(sizes, scales)]
    common, own = (
        rng.standard_normal(dimension + 1),
        rng.standard_normal((len(sizes), dimension + 1)),
    )
    return rng, x, common + spread * own


def _with_ones(x: Array) -> Array:
    return np.c_[x, np.ones(len(x))]


def _sigmoid(z: Array) -> Array:
    return np.exp(-np.logaddexp(0, -z))


def _dispersions(gradients: list[Array]) -> tuple[float, float]:
    """Return the heterogeneity and the variance, from each client's samples' gradients at w*."""
    between, within = (
        [np.square(g.mean(0)).sum() for g in gradients],
        [g.var(0).sum() for g in gradients],
    )
    sizes = list(map(len, gradients))
    return float(np.average(between, weights=sizes)), float(np.average(within, weights=sizes))
