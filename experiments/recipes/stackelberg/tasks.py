"""The tasks: supervised sets, and policy evaluation by temporal differences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.composing.federated import compose
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Decimal, Encoding, OneOrMore, Positive, Section
from fedlab.support.errors import InputError
from fedlab.tasks.lookup import load_data

Network = Callable[[Tensor], Tensor]  # [starts, samples, inputs] to [starts, samples, outputs]
_SIDE, _DISCOUNT = 8, 0.9


class DataKeys(Section):
    path: OwnFile = None
    scale: Positive = 1.0  # of the targets, which are first standardised or one-hot
    label: str | None = None
    task: Literal["auto", "classification", "regression"] = "auto"
    ignore: list[str] = []  # noqa: RUF012 (pydantic copies it)
    categorical: list[str] = []  # noqa: RUF012
    decimal: Decimal = "auto"
    sheet: str | None = None
    encoding: Encoding = None
    columns: list[str] = []  # noqa: RUF012
    missing_codes: Annotated[list[float | str], OneOrMore] | None = None
    keep: list[str] = []  # noqa: RUF012
    group: str | None = None
    time: str | None = None
    test_file: OwnFile = None


@dataclass(frozen=True)
class Supervised:
    x: Tensor
    y: Tensor
    x_test: Tensor
    y_test: Tensor
    scale: float

    objective = "training objective"

    def targets(self, rows: Tensor, network: Network) -> Tensor:
        return self.scale * self.y[rows]

    def scores(self, network: Network, penalty: Tensor) -> Tensor:
        """The objective and the held-out loss of each start, in units of the scale."""
        fit, held_out = (
            half_square(network(x[None]) - self.scale * y)
            for x, y in ((self.x, self.y), (self.x_test, self.y_test))
        )
        return torch.stack([fit + penalty, held_out]) / self.scale**2


@dataclass(frozen=True)
class Evaluation:
    """A random walk on a grid. A row is a move, and the true values solve Bellman's equation."""

    x: Tensor
    x_next: Tensor
    rewards: Tensor
    y: Tensor  # the true value of x
    scale: float

    objective = "error of the values"

    def targets(self, rows: Tensor, network: Network) -> Tensor:
        with torch.no_grad():
            return self.scale * self.rewards[rows] + _DISCOUNT * network(self.x_next[rows])

    def scores(self, network: Network, penalty: Tensor) -> Tensor:
        return half_square(network(self.x[None]) / self.scale - self.y)[None]


Task = Supervised | Evaluation


def half_square(errors: Tensor) -> Tensor:
    return errors.square().sum(-1).mean(-1) / 2


def bundled(seed: int) -> dict[str, Task]:
    from sklearn.datasets import load_diabetes, load_digits

    (patients, outcome), (images, digit) = (
        (torch.from_numpy(array) for array in load(return_X_y=True))
        for load in (load_diabetes, load_digits)
    )
    patients, outcome, digit = patients / patients.std(0), outcome[:, None], F.one_hot(digit)
    return {
        "diabetes, own units": _split(patients, outcome / outcome.std(), 77, seed),
        "diabetes, standardised": _split(patients, outcome / outcome.std(), 1, seed),
        "digits, one-hot x 30": _split(images / 16, digit, 30, seed),
        "digits, one-hot": _split(images / 16, digit, 1, seed),
        "grid values x 30": grid_walk(30),
        "grid values": grid_walk(1),
    }


def own(keys: DataKeys, seed: int, protocol: int, notes: list[str]) -> Supervised:
    settings = {"name": "file"} | keys.model_dump(exclude={"scale"})
    saved = {"data": settings, "protocol": protocol}
    data = load_data(compose(["partition=iid", "clients=1", f"seed={seed}"], saved))
    notes += [note for note in data.notes if "splits it anew" not in note]
    (x, y), (x_test, y_test) = (
        (s.x.flatten(1), F.one_hot(s.y, len(data.classes)) if data.classes else s.y[:, None])
        for s in (data.splits["train"], data.splits["test"])
    )
    if len(x) < 10:
        raise InputError(f"{keys.path} has {len(x)} rows to train on. That takes at least 10.")
    if not ((x != x[0]).any() and (y != y[0]).any()):
        raise InputError(f"In {keys.path}, the target or all of the inputs are constant.")
    unit = 1 if data.classes else y.std()
    return _centred(x, y / unit, x_test, y_test / unit, keys.scale)


def _split(x: Tensor, y: Tensor, scale: float, seed: int) -> Supervised:
    held = torch.from_numpy(np.random.default_rng(seed).permutation(len(x)) < len(x) // 5)
    return _centred(x[~held], y[~held], x[held], y[held], scale)


def _centred(x: Tensor, y: Tensor, x_test: Tensor, y_test: Tensor, scale: float) -> Supervised:
    """The network has no biases."""
    x, y, x_test, y_test = (each.float() for each in (x, y, x_test, y_test))
    return Supervised(x - x.mean(0), y - y.mean(0), x_test - x.mean(0), y_test - y.mean(0), scale)


def grid_walk(scale: float) -> Evaluation:
    places = torch.cartesian_prod(torch.arange(_SIDE), torch.arange(_SIDE))
    moves = torch.tensor([[0, 1], [0, -1], [1, 0], [-1, 0]])
    states = torch.arange(len(places)).repeat_interleave(len(moves))
    after = (places[:, None] + moves).clamp(0, _SIDE - 1).flatten(0, 1) @ torch.tensor([_SIDE, 1])
    position = 2 * places.double() / (_SIDE - 1) - 1
    rewards = (3 * position[:, 0]).sin() * position[:, 1] + (2 * position[:, 1]).cos() - 0.5
    chances = F.one_hot(after).double().view(len(places), len(moves), -1).mean(1)
    values = torch.linalg.solve(torch.eye(len(places)) - _DISCOUNT * chances, rewards)
    x = F.pad(position * 3**0.5, (0, 1), value=1).float()
    rewards, values = ((each / values.std()).float()[states, None] for each in (rewards, values))
    return Evaluation(x[states], x[after], rewards, values, scale)
