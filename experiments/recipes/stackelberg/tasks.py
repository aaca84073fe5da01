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
Rows = tuple[Tensor, Tensor]
_SIDE, _DISCOUNT, _VALIDATION = 8, 0.9, 0.2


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
    held_out: list[Rows]  # the test rows, and then any validation rows
    scale: float

    objective = "training objective"

    def targets(self, rows: Tensor, network: Network) -> Tensor:
        return self.scale * self.y[rows]

    def scores(self, network: Network, penalty: Tensor) -> Tensor:
        """The objective and the held-out losses of each start, in units of the scale."""
        fit, *held_out = (
            half_square(network(x[None]) - self.scale * y)
            for x, y in ((self.x, self.y), *self.held_out)
        )
        return torch.stack([fit + penalty, *held_out]) / self.scale**2


@dataclass(frozen=True)
class Evaluation:
    """A random walk on a grid. A row is a move, and the true values solve Bellman's equation."""

    x: Tensor
    x_next: Tensor
    rewards: Tensor
    y: Tensor  # the true value of x
    scale: float
    held_out: list[Tensor]  # marks of the rows whose true values test, and of those that validate

    objective = "error of the values"

    def targets(self, rows: Tensor, network: Network) -> Tensor:
        with torch.no_grad():
            return self.scale * self.rewards[rows] + _DISCOUNT * network(self.x_next[rows])

    def scores(self, network: Network, penalty: Tensor) -> Tensor:
        errors = network(self.x[None]) / self.scale - self.y
        parts = [errors, *(errors[:, rows] for rows in self.held_out)]
        return torch.stack(list(map(half_square, parts)))


Task = Supervised | Evaluation


def half_square(errors: Tensor) -> Tensor:
    return errors.square().sum(-1).mean(-1) / 2


def bundled(seed: int, validates: bool = False) -> dict[str, Task]:
    from sklearn.datasets import load_diabetes, load_digits

    (patients, outcome), (images, digit) = (
        (torch.from_numpy(array) for array in load(return_X_y=True))
        for load in (load_diabetes, load_digits)
    )
    patients, outcome, digit = patients / patients.std(0), outcome[:, None], F.one_hot(digit)
    return {
        "diabetes, own units": _split(patients, outcome / outcome.std(), 77, seed, validates),
        "diabetes, standardised": _split(patients, outcome / outcome.std(), 1, seed, validates),
        "digits, one-hot x 30": _split(images / 16, digit, 30, seed, validates),
        "digits, one-hot": _split(images / 16, digit, 1, seed, validates),
        "grid values x 30": grid_walk(30, validates),
        "grid values": grid_walk(1, validates),
    }


def own(
    keys: DataKeys, seed: int, protocol: int, notes: list[str], validates: bool = False
) -> Supervised:
    settings = {"name": "file"} | keys.model_dump(exclude={"scale"})
    saved = {"data": settings | {"validation": _VALIDATION * validates}, "protocol": protocol}
    data = load_data(compose(["partition=iid", "clients=1", f"seed={seed}"], saved))
    notes += [note for note in data.notes if "splits it anew" not in note]
    (x, y), *held_out = (
        (s.x.flatten(1), F.one_hot(s.y, len(data.classes)) if data.classes else s.y[:, None])
        for s in (data.splits[name] for name in ("train", "test", *["val"] * validates))
    )
    if len(x) < 10:
        raise InputError(f"{keys.path} has {len(x)} rows to train on. That takes at least 10.")
    if not ((x != x[0]).any() and (y != y[0]).any()):
        raise InputError(f"In {keys.path}, the target or all of the inputs are constant.")
    unit = 1 if data.classes else y.std()
    return _centred([(own, targets / unit) for own, targets in ((x, y), *held_out)], keys.scale)


def _split(x: Tensor, y: Tensor, scale: float, seed: int, validates: bool) -> Supervised:
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(x)))
    fifth = order // (len(x) // 5)
    held = [fifth == place for place in range(1 + validates)]
    return _centred([(x[rows], y[rows]) for rows in (fifth >= len(held), *held)], scale)


def _centred(splits: list[Rows], scale: float) -> Supervised:
    """The network has no biases. The first split is the one to train on."""
    x_mean, y_mean = (each.float().mean(0) for each in splits[0])
    train, *held_out = ((x.float() - x_mean, y.float() - y_mean) for x, y in splits)
    return Supervised(*train, held_out, scale)


def grid_walk(scale: float, validates: bool = False) -> Evaluation:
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
    is_black = places.sum(1)[states] % 2 == 0
    halves = [is_black, ~is_black] * validates
    return Evaluation(x[states], x[after], rewards, values, scale, halves)
