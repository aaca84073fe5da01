"""Chooses each arm's rate, and SALAAD's rho, on validation text."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from experiments.recipes import searching
from experiments.recipes.salaad.arms import Point, Trainer
from fedlab.jobs.recipes.work import Work
from fedlab.support import units
from fedlab.support.errors import RunError

Key = tuple[Any, ...]  # ("salaad", rate, rho), ("dense", rate) or ("small", width, rate)
Run = dict[str, Any]


class Tuning:
    """Searches that share their training runs. Each widens while its best is at an edge."""

    def __init__(
        self, work: Work, trainer: Trainer, rates: Sequence[float], budgets: list[int]
    ) -> None:
        self._work, self._trainer, self._budgets = work, trainer, budgets
        axis: Any = searching.Axis if trainer.protocol == 1 else searching.geometric
        self._rates, self._rhos = axis(list(rates)), axis(list(trainer.options.rho))
        self._runs: dict[Key, Run] = {}
        self.unfinished = False  # whether some search ran out of values

    def start(self, baselines: Iterable[Key]) -> None:
        """Train the first grid of every arm at once, so that all the workers have work."""
        rates = self._rates.start
        ours = [("salaad", rate, rho) for rate in rates for rho in self._rhos.start]
        self._train([*ours, *((*arm, rate) for arm in baselines for rate in rates)])

    def ours(self) -> tuple[Run, float, float]:
        """Return the run whose cuts are best in sum, with its rate and its rho."""

        def loss(run: Run) -> float:
            return sum(point["validation"] for point in run["cuts"])

        if not (key := self._search(("salaad",), loss, self._rates, self._rhos)):
            raise RunError("Training diverged. Lower method.learning_rates.")
        return self._runs[key], key[1], key[2]

    def baseline(self, arm: Key, name: str = "dense", budget: int | None = None) -> Point | None:
        """Return the arm's best model, or its best cut `name` for the budget with that index."""

        def point(run: Run) -> Point:
            return run[name] if budget is None else run[name][budget]

        key = self._search(arm, lambda run: point(run)["validation"], self._rates)
        return point(self._runs[key]) if key else None

    def _search(self, arm: Key, loss: Callable[[Run], float], *axes: searching.Axis) -> Key | None:
        """Return None if every run diverges."""

        def losses_of(points: list[searching.Point]) -> list[float]:
            runs = self._train([(*arm, *point) for point in points])
            return [loss(r) if math.isfinite(r["dense"]["validation"]) else math.inf for r in runs]

        search = searching.widening_search(losses_of, *axes)
        self.unfinished |= search.unfinished
        return (*arm, *search.best) if math.isfinite(search.losses[search.best]) else None

    def _train(self, keys: list[Key]) -> list[Run]:
        jobs = {key: self._job(*key) for key in keys if key not in self._runs}
        self._runs |= self._work.parts("Training", jobs, _told)
        return [self._runs[key] for key in keys]

    def _job(self, arm: str, *settings: Any) -> Callable[[], Run]:
        if arm == "salaad":
            rate, rho = settings
            return partial(self._trainer.salaad, rate, rho, self._budgets)
        if arm == "dense":
            return partial(self._trainer.dense, settings[0], budgets=tuple(self._budgets))
        width, rate = settings
        return partial(self._trainer.dense, rate, width)


def _told(key: Key, run: Run) -> str | None:
    if key[0] != "salaad" or "whole" not in run:
        return None
    size, loss = units.size(run["whole"]["bytes"]), run["whole"]["validation"]
    return f"SALAAD at the rate {key[1]:g} and rho {key[2]:g}, validation loss {loss:.3f} in {size}"
