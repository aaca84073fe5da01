"""The figures in docs/methods/multitask.md: binary tasks on Fashion-MNIST.

python -m experiments.studies.multitask

Each setting has six values. The best on the validation samples of other seeds is scored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from centralized.multitask import SharedRepresentationRegressor
from experiments.studies.study import SEEDS, interval
from fedlab.checking.stability import train
from fedlab.composing.federated import compose
from fedlab.data.federated import FederatedData
from fedlab.tasks.lookup import load_data

Array = NDArray[np.float64]
SETTING = (
    "method=multitask data=fashion_mnist data.pool=2 data.max_train=20000 data.validation=0.5 "
    "clients=100 dtype=float64"
)
_TUNING_SEEDS = (100, 101)
_RANKS = (5, 7, 9, 11, 14, 18)
_PENALTIES = (0.03, 0.1, 0.3, 1, 3, 10)
_NEW_TASKS, _NEW_SAMPLES = 20, (20, 100)
_AS_IN_THE_RUN: dict[str, Any] = {"fit_intercept": False, "whiten": False}  # and every baseline


@dataclass(frozen=True)
class Tasks:
    """One seed's training data, as x [tasks, samples, inputs] and y [tasks, samples]."""

    seed: int
    data: FederatedData
    x: Array
    y: Array

    @classmethod
    def load(cls, seed: int) -> "Tasks":
        data = load_data(compose([*SETTING.split(), f"seed={seed}"]))
        shards = data.splits["train"]
        x, y = (
            values.unflatten(0, (len(data.clients), -1)).numpy() for values in (shards.x, shards.y)
        )
        return cls(seed, data, x, y)

    def accuracy(self, coefficients: Array, split: str, first: int = 0) -> float:
        """The mean over the tasks from `first` on."""
        shards = self.data.splits[split]
        owners = np.repeat(np.arange(len(shards.sizes)), shards.sizes)
        right = np.einsum("nd,nd->n", shards.x.numpy(), coefficients[owners]) * shards.y.numpy() > 0
        return float((np.bincount(owners, right) / shards.sizes)[first:].mean())


def ridge(x: Array, y: Array, penalty: float) -> Array:
    """For each task, argmin |x v - y|^2 / N + penalty |v|^2."""
    gram = x.mT @ x / y.shape[1] + penalty * np.eye(x.shape[2])
    return np.linalg.solve(gram, x.mT @ y[..., None] / y.shape[1])[..., 0]


def heads_on(basis: Array, x: Array, y: Array) -> Array:
    return ridge(x @ basis, y, 1e-9)


def moment_basis(tasks: Tasks, rank: int) -> Array:
    """The top eigenvectors of the mean of y^2 x x^T (Tripuraneni et al., 2021)."""
    weighted = (tasks.x * tasks.y[..., None]).reshape(-1, tasks.x.shape[2])
    return np.linalg.eigh(weighted.T @ weighted)[1][:, -rank:]


def method_of_moments(tasks: Tasks, rank: int) -> Array:
    basis = moment_basis(tasks, rank)
    return heads_on(basis, tasks.x, tasks.y) @ basis.T


def alternating(tasks: Tasks, rank: int, iterations: int = 200) -> Array:
    """Exact heads, then a gradient step on the basis and a QR step, as in FedRep and AltGDMin."""
    basis = moment_basis(tasks, rank)
    for _ in range(iterations):
        heads = heads_on(basis, tasks.x, tasks.y)
        residuals = (tasks.x @ (heads @ basis.T)[..., None])[..., 0] - tasks.y
        gradients = (residuals[:, None] @ tasks.x)[:, 0] / tasks.y.shape[1]
        basis = np.linalg.qr(basis - 0.4 / np.linalg.norm(heads, 2) ** 2 * gradients.T @ heads)[0]
    return heads_on(basis, tasks.x, tasks.y) @ basis.T


def truncated_ridge(tasks: Tasks, setting: tuple[int, float]) -> Array:
    rank, penalty = setting
    u, s, vt = np.linalg.svd(ridge(tasks.x, tasks.y, penalty))
    return u[:, :rank] * s[:rank] @ vt[:rank]


def pooled(tasks: Tasks, penalty: float) -> Array:
    one = ridge(tasks.x.reshape(1, -1, tasks.x.shape[2]), tasks.y.reshape(1, -1), penalty)
    return one.repeat(len(tasks.y), 0)


def federated(tasks: Tasks, rank: int) -> Array:
    config = compose([*SETTING.split(), f"seed={tasks.seed}", f"model.rank={rank}"])
    server = train(config, tasks.data).strategy
    return (server.state["heads"] @ server.model["representation.weight"]).numpy()


METHODS: dict[str, tuple[Callable[..., Array], str, Sequence[Any]]] = {
    "local ridge": (lambda tasks, penalty: ridge(tasks.x, tasks.y, penalty), "penalty", _PENALTIES),
    "one pooled model": (pooled, "penalty", _PENALTIES),
    "method of moments": (method_of_moments, "rank", (9, 14, 18, 25, 35, 50)),
    "SVD of the ridge solutions": (
        truncated_ridge,
        "rank, penalty",
        list(product(_RANKS, _PENALTIES)),
    ),
    "alternating minimisation": (alternating, "rank", _RANKS),
    "multitask": (federated, "rank", _RANKS),
}


def transfer(tasks: Tasks, rank: int, samples: int) -> float:
    """The last tasks are left out of the representation, and then fitted on a few samples."""
    old = len(tasks.y) - _NEW_TASKS
    model = SharedRepresentationRegressor(rank, random_state=tasks.seed, **_AS_IN_THE_RUN)
    model.fit(
        np.concatenate(tasks.x[:old]),
        tasks.y[:old].ravel(),
        np.arange(old).repeat(tasks.y.shape[1]),
    )
    for task in range(old, len(tasks.y)):
        model.add_task(task, tasks.x[task, :samples], tasks.y[task, :samples])
    return tasks.accuracy(model.coef_, "test", old)


def main() -> None:
    tuning, final = ([Tasks.load(seed) for seed in seeds] for seeds in (_TUNING_SEEDS, SEEDS))
    print(f"`{SETTING}`\n\n| Method | Tuned | Accuracy | Minus local ridge |\n|---|---|---|---|")
    scores, chosen = {}, {}
    for name, (fit, key, grid) in METHODS.items():
        validation = [
            np.mean([each.accuracy(fit(each, value), "val") for each in tuning]) for value in grid
        ]
        chosen[name] = grid[int(np.argmax(validation))]
        scores[name] = [each.accuracy(fit(each, chosen[name]), "test") for each in final]
        gains = np.subtract(scores[name], scores["local ridge"]).tolist()
        print(
            f"| {name} | {key} {chosen[name]} | {interval(scores[name])} | {interval(gains, '+')} "
            "|",
            flush=True,
        )

    print("\n| Samples of a new task | On the learnt representation | Local ridge |\n|---|---|---|")
    for samples in _NEW_SAMPLES:
        ours = [transfer(each, int(chosen["multitask"]), samples) for each in final]

        def local(each: Tasks, penalty: float, split: str, samples: int = samples) -> float:
            fitted = ridge(each.x[:, :samples], each.y[:, :samples], penalty)
            return each.accuracy(fitted, split, -_NEW_TASKS)

        penalty = max(_PENALTIES, key=lambda p: sum(local(each, p, "val") for each in tuning))
        alone = [local(each, penalty, "test") for each in final]
        print(f"| {samples} | {interval(ours)} | {interval(alone)} |")


if __name__ == "__main__":
    main()
