"""The errors of numbers that a model predicts, in the targets' own units."""

import numpy as np

from fedlab.core.metrics import Metrics
from fedlab.core.pictures import Lines, Picture
from fedlab.readers.targets import MOST_KEPT
from fedlab.scoring.measure import (
    FEWEST_DRAWN,
    Measure,
    Reports,
    Rows,
    Seen,
    as_rows,
    bins,
    grouped,
    named_scores,
    summed_by_key,
)

_POINTS, _MOST_LINES = 20, 6


class Errors(Measure):
    """A row is (target, count, squared errors, absolute errors, targets, squared targets).

    The numbers of a large target, such as an image, count as one target's.
    """

    adds_up = True
    columns, is_keyed = 6, True
    directions = {"rmse": False, "loss": False, "mae": False, "r2": True}  # noqa: RUF012

    def __init__(self, names: list[str], spreads: list[float]) -> None:
        self._names, self._spreads = names, np.array(spreads or 1.0)

    def take(self, seen: Seen) -> Rows:
        said, y = (
            self._spreads * each[:, 0].double().numpy(force=True) for each in (seen.logits, seen.y)
        )
        if y.shape[1] > MOST_KEPT:
            said, y = said.reshape(-1, 1), y.reshape(-1, 1)
        terms = ((said - y) ** 2, abs(said - y), y, y**2)
        return as_rows(np.arange(y.shape[1]), len(y), *(each.sum(0) for each in terms))

    def rows(self, taken: list[Rows]) -> Rows:
        return summed_by_key(np.concatenate(taken))

    def scores(self, reports: Reports) -> Metrics:
        _, count, squared, absolute, _, squares = (sums := summed_by_key(reports.rows)).T
        loss, spread = float(squared.sum() / count.sum()), _scatter(sums)
        scores = {"loss": loss, "rmse": loss**0.5, "mae": float(absolute.sum() / count.sum())}
        # A client's own mean is fitted to these few samples, which costs one of them.
        rows = reports.rows if reports.are_personal else sums
        if free := (rows[:, 1] - reports.are_personal).sum():
            scores["baseline_rmse"] = float(_scatter(rows).sum() / free) ** 0.5
        if (spread > 1e-12 * squares).all():
            scores["r2"] = float((1 - squared / spread).mean())
        return scores | named_scores("rmse", self._names, dict(enumerate(np.sqrt(squared / count))))


def _scatter(rows: Rows) -> Rows:
    return np.maximum(rows[:, 5] - rows[:, 4] ** 2 / rows[:, 1], 0)


class Fit(Measure):
    """A row is one sample's (target, prediction, true value). Only means of them are drawn."""

    columns, stays_on_nodes = 3, True

    def __init__(self, names: list[str], units: list[tuple[float, float]]) -> None:
        self._names, self._units = names, units

    def take(self, seen: Seen) -> Rows:
        said, y = (each[:, 0, :_MOST_LINES] for each in (seen.logits, seen.y))
        return as_rows(np.arange(y.shape[1]), said, y)

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        lines, label = {}, ""
        for target, pairs in grouped(reports.rows):
            points = bins(pairs, FEWEST_DRAWN, min(_POINTS, int(len(pairs) ** 0.5)))[:, 1:].T
            if len(self._units) == 1:
                points = points * self._units[0][1] + self._units[0][0]
            elif self._units:
                label = ", in standard units"
            lines[self._names[target]] = points[0], points[1]
        picture = Lines(f"predicted{label}", "mean of the true values", dict(lines), True)
        return {"Predicted and true": picture}
