"""A claim: a statement, a measurement, a bound, and a control that the same bound must reject."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

Kind = Literal["theorem", "empirical", "observation"]
Measure = TypeVar("Measure", bound=Callable[..., "Evidence"])


@dataclass(frozen=True)
class Curves:
    """The numbers behind a measurement, such as the distances to which a slope was fitted."""

    x_name: str
    x: Sequence[float]
    y_name: str
    lines: Mapping[str, ArrayLike]
    logarithmic: bool = True


@dataclass(frozen=True)
class Evidence:
    """The claim holds if every `measured` value lies in [low, high].

    `control` is the same quantity, measured where the claim should not hold; `control_name` says
    where. `at` labels the values. Each bound is one number, or one per value; leave out a
    side that is open. The control fails if any of its values is outside.
    """

    quantity: str
    measured: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    control: ArrayLike | None = None
    control_name: str = ""
    at: Sequence[object] = ()
    curves: Curves | None = None


@dataclass(frozen=True)
class Claim:
    name: str
    kind: Kind
    statement: str
    measure: Callable[..., Evidence]

    def judge(self, evidence: Evidence) -> dict[str, Any]:
        """Raises ValueError for evidence that could not have gone against the claim."""
        measured = _numbers("measurement", evidence.measured)
        if measured is None:
            raise ValueError("the measurement is missing")
        low, high = _numbers("bound", evidence.low), _numbers("bound", evidence.high)
        control = _numbers("control", evidence.control)

        def within(values: list[float]) -> bool:
            if any(len(side) not in (1, len(values)) for side in (low, high) if side):
                raise ValueError("a bound should be one number, or one for each value")
            above, below = (
                np.greater_equal(values, low or -np.inf),
                np.less_equal(values, high or np.inf),
            )
            return bool(np.all(above & below))

        holds = control_fails = None
        if self.kind != "observation":
            if control is None or not (low or high):
                raise ValueError(f"a claim of kind {self.kind} needs a bound and a control")
            holds, control_fails = within(measured), not within(control)
        return {
            "quantity": evidence.quantity,
            "at": [str(label) for label in evidence.at],
            "measured": measured,
            "bound": {"low": low, "high": high},
            "holds": holds,
            "control_name": evidence.control_name,
            "control": control,
            "control_fails": control_fails,
            "curves": _plain(evidence.curves),
        }


def claim(kind: Kind) -> Callable[[Measure], Measure]:
    """Marks a function that returns `Evidence`. Its docstring is the statement, and its
    arguments, which all need defaults, are keys of `fedlab verify`.
    """
    if kind not in ("theorem", "empirical", "observation"):
        raise ValueError('write @claim("theorem"), @claim("empirical") or @claim("observation")')

    def mark(measure: Measure) -> Measure:
        parameters = inspect.signature(measure).parameters.values()
        if not measure.__doc__ or any(p.default is p.empty for p in parameters):
            raise ValueError(
                f"the claim {measure.__name__} needs a docstring, and a default for each argument"
            )
        statement = " ".join(measure.__doc__.split())
        vars(measure)["claim"] = Claim(measure.__name__, kind, statement, measure)
        return measure

    return mark


def _numbers(what: str, values: ArrayLike | None) -> list[float] | None:
    if values is None:
        return None
    numbers = np.ravel(np.asarray(values, dtype=float))
    if not len(numbers) or not np.isfinite(numbers).all():  # NaN would pass as a failing control
        raise ValueError(f"the {what} is empty or not finite: {numbers}")
    return numbers.tolist()


def _plain(curves: Curves | None) -> dict[str, Any] | None:
    if curves is None:
        return None
    lines = {name: _numbers("curve", line) for name, line in curves.lines.items()}
    if any(len(line or ()) != len(curves.x) for line in lines.values()):
        raise ValueError("each curve should have one value for each x")
    return vars(curves) | {"x": _numbers("curve", curves.x), "lines": lines}
