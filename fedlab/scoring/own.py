"""The user's own scores: a function, a torchmetrics object, and the value of their loss."""

import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from fedlab.core import global_rng
from fedlab.core.disclosure import Refusal
from fedlab.core.metrics import Metrics
from fedlab.scoring.measure import Measure, Reports, Rows, Seen, as_rows
from fedlab.support.errors import InputError
from fedlab.training.own_loss import OwnLoss

# The outputs and the targets of one client's batch, as a user's code expects them.
Arguments = Callable[[Seen, bool], tuple[Any, Tensor]]
_DTYPES = (torch.float64, torch.float32, torch.int64, torch.int32, torch.bool)


def own_measure(name: str, metric: Any, arguments: Arguments) -> Measure:
    is_torchmetric = isinstance(metric, getattr(sys.modules.get("torchmetrics"), "Metric", ()))
    measure = (_Torchmetric if is_torchmetric else _Function)(name, metric, arguments)
    measure.directions = {name: getattr(metric, "higher_is_better", None)}
    return measure


class _Mean(Measure):
    """A row is (a value times its samples, those samples, samples without a value)."""

    adds_up = True
    columns = 3

    def scores(self, reports: Reports) -> Metrics:
        total, samples, lacking = reports.rows.sum(0).tolist()
        return {"partial_" * bool(lacking) + self.name: total / samples} if samples else {}

    @staticmethod
    def _row(value: float, samples: int) -> Rows:
        return as_rows(
            *((value * samples, samples, 0) if math.isfinite(value) else (0, 0, samples))
        )


class LossValue(_Mean):
    name = "own_loss"
    directions = {"own_loss": False}  # noqa: RUF012

    def __init__(self, loss: OwnLoss) -> None:
        self._loss = loss

    def take(self, seen: Seen) -> Rows:
        return self._row(float(self._loss(seen.outputs, seen.batch)), len(seen.y))

    def rows(self, taken: list[Rows]) -> Rows:
        return np.sum(taken, 0)


class _Function(_Mean):
    """It is called once for each client, on all of that client's samples."""

    def __init__(self, name: str, function: Callable[..., Any], arguments: Arguments) -> None:
        self.name, self._function, self._arguments = name, function, arguments

    def take(self, seen: Seen) -> tuple[Any, Tensor]:
        return self._arguments(seen, True)

    def rows(self, taken: list[tuple[Any, Tensor]]) -> Rows:
        def joined(*parts: Any) -> Any:
            return torch.cat(parts) if isinstance(parts[0], Tensor) and parts[0].ndim else parts[0]

        outputs, targets = tree_map(joined, *taken)
        with global_rng.seeded(0):
            return self._row(_number(self._function(outputs, targets)), len(targets))

    def explanation(self, reports: Reports) -> str:
        return f"{self.name} is the mean of the clients' own values, weighted by their samples."


class _Torchmetric(Measure):
    """The rows are its states, laid out flat, which the server merges as torchmetrics would."""

    columns = 1

    def __init__(self, name: str, metric: Any, arguments: Arguments) -> None:
        self.name, self._metric, self._arguments = name, metric.clone().cpu(), arguments
        self._metric.reset()

    def take(self, seen: Seen) -> tuple[Any, Tensor]:
        return self._arguments(seen, False)

    def rows(self, taken: list[tuple[Any, Tensor]]) -> Rows:
        metric, numbers = self._metric.clone(), list[Any]()
        with global_rng.seeded(0):
            metric.update(*(torch.cat(parts).cpu() for parts in zip(*taken)))
        for state in metric.metric_state.values():
            state = (
                torch.cat([torch.atleast_1d(v) for v in state])
                if isinstance(state, list)
                else state
            )
            kind = _DTYPES.index(state.dtype) if state.dtype in _DTYPES else 0
            numbers += [[kind, state.ndim, *state.shape], state.double().flatten().numpy()]
        return as_rows(np.concatenate(numbers))

    def told(self, rows: Rows, min_rows: int) -> tuple[Rows, bool]:
        if any(isinstance(state, list) for state in self._metric.metric_state.values()):
            raise Refusal(
                f"The metric {self.name} keeps every sample's score, and those stay on a node. Use "
                "one of fedlab's own scores, or a function."
            )
        values = torch.cat([state.double().flatten() for state in _states(rows)])
        has_small_counts = ((values > 0) & (values < min_rows) & (values.frac() == 0)).any()
        return (rows[:0], False) if has_small_counts else (rows, True)

    def scores(self, reports: Reports) -> Metrics:
        metric = self._metric.clone()
        by_client = [list(_states(rows)) for _, rows in sorted(reports.by_client.items())]
        for (name, own), parts in zip(metric.metric_state.items(), zip(*by_client)):
            merge = metric._reductions[name] or (lambda stacked: stacked)
            setattr(
                metric, name, list(parts) if isinstance(own, list) else merge(torch.stack(parts))
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it was never updated
            value = _number(metric.compute())
        return {self.name: value} if math.isfinite(value) else {}


def _states(rows: Rows) -> Iterator[Tensor]:
    rest = rows[:, 0]
    while len(rest):
        kind, axes = map(int, rest[:2])
        shape, rest = list(map(int, rest[2 : 2 + axes])), rest[2 + axes :]
        yield torch.tensor(rest[: math.prod(shape)]).view(shape).to(_DTYPES[kind])
        rest = rest[math.prod(shape) :]


def _number(value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        got = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__
        raise InputError(f"it should return one number, and returned {got}.") from None
