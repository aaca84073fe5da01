"""Two-phase gradient descent on one machine, as a scikit-learn estimator."""

from __future__ import annotations

import json
import os
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from centralized.multitask.whitening import covariance, unwhitened, whitened, whitening
from fedlab.config.files import read_config
from fedlab.core.randomness import Stream
from fedlab.runs.inputs import Inputs
from fedlab.support.errors import InputError, describe, listing

Array = NDArray[np.float64]


class SharedRepresentationRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression for many tasks whose coefficients share a subspace: y = x^T B w_t + b_t.

    It takes the same steps as `fedlab run method=multitask data=file` with `rounds=n_iter + 1` and
    `seed=random_state`.

    Parameters
    ----------
    rank : the number of columns of B; at most the number of features is used.
    n_iter, phase_one : all iterations, and those before the factors' imbalance is penalised.
    step, start_scale : the step and the start's size, relative to the data's own scale.
    fit_intercept : whether each task has an intercept b_t, in `fit` and in `add_task`.
    whiten : whether to descend on whitened inputs. Without it, they should be white already.

    Attributes
    ----------
    components_ : B^T, as (rank, features). It is identified only up to an invertible matrix.
    tasks_ : the task names, in the order of the rows of `heads_`, `coef_` and `intercept_`.
    mean_, scale_ : how a run on a table standardised its columns; otherwise 0 and 1. A prediction
        is (x - mean_) @ coef_[task] + intercept_[task].
    """

    _RANGES: ClassVar[dict[str, tuple[type, float, str]]] = {
        "rank": (Integral, 1, "left"),
        "n_iter": (Integral, 1, "left"),
        "phase_one": (Integral, 0, "left"),
        "step": (Real, 0, "neither"),
        "start_scale": (Real, 0, "neither"),
        "random_state": (Integral, 0, "left"),
    }

    def __init__(
        self,
        rank: int = 4,
        *,
        n_iter: int = 200,
        phase_one: int = 100,
        step: float = 0.3,
        start_scale: float = 0.01,
        random_state: int = 0,
        fit_intercept: bool = True,
        whiten: bool = True,
    ) -> None:
        self.rank = rank
        self.n_iter = n_iter
        self.phase_one = phase_one
        self.step = step
        self.start_scale = start_scale
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.whiten = whiten

    @property
    def coef_(self) -> Array:
        return self.heads_ @ self.components_ / self.scale_

    def fit(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None) -> Self:
        """`tasks` names each row's task; without it, all rows are one task."""
        for name, (kind, low, closed) in self._RANGES.items():
            check_scalar(getattr(self, name), name, kind, min_val=low, include_boundaries=closed)
        x, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self.tasks_, owners = np.unique(_task_column(tasks, len(x)), return_inverse=True)
        order = np.argsort(owners, kind="stable")
        cuts = np.cumsum(np.bincount(owners))[:-1]
        inputs, centres = zip(*map(self._centred, np.split(x[order], cuts)))
        labels, levels = zip(*map(self._centred, np.split(targets[order], cuts)))
        white = np.ones(x.shape[1])
        if self.whiten:
            total: Any = sum(covariance(a) / len(a) for a in inputs)
            white = whitening(total / len(inputs), len(x))
        blocks = [(whitened(a, white), b) for a, b in zip(inputs, labels)]

        def gradients(coefficients: Array) -> Array:
            return np.array([(a @ v - b) @ a / len(a) for (a, b), v in zip(blocks, coefficients)])

        sigma = float(np.linalg.norm(gradients(np.zeros((len(blocks), x.shape[1]))), 2))
        basis, heads = self._start(len(blocks), x.shape[1], sigma)
        if self.fit_intercept:  # one sample fits an intercept, and no slope
            heads[np.bincount(owners) == 1] = 0
        step = self.step / (sigma or 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for iteration in range(self.n_iter):
                g = gradients(heads @ basis)
                imbalance = (basis @ basis.T - heads.T @ heads) * (iteration >= self.phase_one)
                basis, heads = (
                    basis - step * (heads.T @ g + imbalance @ basis / 2),
                    heads - step * (g @ basis.T - heads @ imbalance / 2),
                )
        if not np.isfinite(heads @ basis).all():
            raise ValueError("The descent diverged. Lower step.")
        self.components_, self.heads_ = unwhitened(basis, white), heads
        self.intercept_ = np.array(levels) - (centres * (heads @ self.components_)).sum(1)
        self.mean_, self.scale_ = np.zeros(x.shape[1]), np.ones(x.shape[1])
        return self

    def add_task(self, task: Any, X: ArrayLike, y: ArrayLike) -> Self:
        """Transfers to a new task: least squares for its head, with the representation fixed."""
        check_is_fitted(self)
        x, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True, reset=False)
        if task in self.tasks_.tolist():
            raise ValueError(f"There is already a task {task!r}.")
        (features, centre), (labels, level) = map(self._centred, (self._represent(x), targets))
        head = np.linalg.lstsq(features, labels)[0]
        self.intercept_ = np.append(self.intercept_, level - centre @ head)
        self.tasks_ = np.array([*self.tasks_.tolist(), task], dtype=object)
        self.heads_ = np.vstack([self.heads_, head])
        return self

    def predict(self, X: ArrayLike, tasks: ArrayLike | None = None) -> Array:
        """`tasks` is one name for all rows, or a name per row."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, reset=False)
        rows = {task: row for row, task in enumerate(self.tasks_.tolist())}
        if tasks is None and len(rows) > 1:
            raise ValueError("The model has several tasks: say which with tasks=.")
        names = _task_column(self.tasks_[0] if tasks is None else tasks, len(x)).tolist()
        if unknown := [name for name in dict.fromkeys(names) if name not in rows]:
            known = listing(map(repr, rows))
            raise ValueError(f"Unknown task {unknown[0]!r}; there are {known}. See add_task.")
        own = [rows[name] for name in names]
        return np.einsum("nk,nk->n", self._represent(x), self.heads_[own]) + self.intercept_[own]

    def score(self, X: ArrayLike, y: ArrayLike, tasks: ArrayLike | None = None) -> float:
        """R^2 over all rows."""
        return float(r2_score(y, self.predict(X, tasks)))

    @classmethod
    def from_run(cls, folder: str | os.PathLike[str]) -> Self:
        """The model of a finished `method=multitask` run. Its tasks are the clients' names."""
        try:
            clients = json.loads(Path(folder, "summary.json").read_bytes())["clients"]
            models = [
                load_file(Path(folder, f"personal/client-{i}.safetensors"))
                for i in range(len(clients))
            ]
            basis, heads = models[0]["representation.weight"], [m["head.weight"][0] for m in models]
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise InputError(
                f"{folder} holds no finished run of multitask: {describe(error)}"
            ) from None
        model = cls(len(basis), fit_intercept="head.bias" in models[0])
        model.components_, model.heads_ = basis.astype(np.float64), np.array(heads, np.float64)
        model.intercept_ = np.zeros(len(models))
        if model.fit_intercept:
            centres, levels = (
                np.array([m[k] for m in models]) for k in ("centre.mean", "head.bias")
            )
            model.intercept_ += levels[:, 0] - (centres * (model.heads_ @ model.components_)).sum(1)
        model.tasks_ = np.array([client["name"] for client in clients])
        model.n_features_in_ = basis.shape[1]
        model.mean_, model.scale_ = _standardisation(Path(folder), basis.shape[1])
        return model

    def _centred(self, values: Array) -> tuple[Array, Array]:
        """Return a task's rows less their mean, and that mean, which is 0 without an intercept."""
        if not self.fit_intercept:
            return values, np.zeros(values.shape[1:])
        shifted = values - values[0]  # so that a constant column becomes exactly zero
        return shifted - shifted.mean(0), values[0] + shifted.mean(0)

    def _represent(self, x: Array) -> Array:
        return (x - self.mean_) / self.scale_ @ self.components_.T

    def _start(self, tasks: int, features: int, sigma: float) -> tuple[Array, Array]:
        """The federated run's own draws: the server's for B, and each client's for its head."""
        rank, like = min(self.rank, features), torch.empty(0, dtype=torch.float64)
        seed, scale = int(self.random_state), self.start_scale * np.sqrt(sigma / features)
        basis = Stream.of(seed).child("representation").normal((rank, features), like)[0]
        heads = Stream.of(seed, 1, np.arange(tasks)).child("head").normal((rank,), like)
        return scale * basis.numpy(), scale / 3 * heads.numpy()


def _standardisation(run: Path, inputs: int) -> tuple[Array, Array]:
    """What the run did to its columns. Anything more than a shift and a scale is refused."""
    data = read_config(run / "config.yaml")["data"]
    stored = Inputs.read(run)
    is_plain = data["name"] in ("file", "synthetic_tasks") and data.get("pool", 1) == 1
    if not is_plain or stored.from_images:
        raise InputError(f"{run} transformed its images, and this estimator takes plain numbers.")
    if not stored.profile:
        return np.zeros(inputs), np.ones(inputs)
    features = [each for each in stored.profile.features if each.inputs]
    if coded := [f.name for f in features if f.inputs != [f.name] or f.moments.has_outliers]:
        raise InputError(
            f"In {run}, {listing(coded)} had categories, gaps or outliers, and this estimator "
            "takes plain numbers. Use fedlab.predict."
        )
    moments = [each.moments for each in features]
    return np.array([m.mean for m in moments]), np.array([m.spread for m in moments])


def _task_column(tasks: ArrayLike | None, rows: int) -> NDArray[Any]:
    column = np.asarray(0 if tasks is None else tasks)
    if column.shape not in ((), (rows,)):
        raise ValueError(
            f"tasks has shape {column.shape}; it should name one task for each of {rows} rows."
        )
    if (column != column).any():
        raise ValueError("tasks has a missing value.")
    return np.broadcast_to(column, rows)
