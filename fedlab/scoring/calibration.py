"""The expected calibration error: how far a model's confidence is from its accuracy."""

import numpy as np

from fedlab.core.metrics import Metrics
from fedlab.core.pictures import Lines, Picture
from fedlab.scoring.measure import (
    FEWEST_DRAWN,
    Measure,
    Reports,
    Rows,
    Seen,
    as_rows,
    bins,
    dense,
    sparse,
    summed_by_key,
)

_BINS = 15  # of equal width, as in Guo et al. (2017)


class Calibration(Measure):
    """A row is (samples, their mean confidence in the predicted class, their accuracy)."""

    adds_up = True
    columns = 3
    directions = {"calibration_error": False}  # noqa: RUF012

    def take(self, seen: Seen) -> Rows:
        confidence, said = seen.logits[:, 0].double().softmax(1).max(1)
        return as_rows(1, confidence, said == seen.y[:, 0])

    def told(self, rows: Rows, min_rows: int) -> tuple[Rows, bool]:
        return bins(rows[:, 1:], min_rows), True

    def as_sums(self, rows: Rows, outputs: int) -> Rows:
        return dense(_by_bin(rows), [_BINS])

    def from_sums(self, sums: Rows) -> Rows:
        counts, confidence, right = sparse(sums)[:, 1:].T
        return as_rows(counts, confidence / counts, right / counts)

    def scores(self, reports: Reports) -> Metrics:
        counts, confidence, right = _sums_by_bin(reports.rows)
        return {"calibration_error": float(np.abs(confidence - right).sum() / counts.sum())}

    def explanation(self, reports: Reports) -> str | None:
        if (reports.rows[:, 0] > 1).any():
            return "The calibration error is approximate, because the nodes send histograms."
        return None

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        sums = _sums_by_bin(reports.rows)
        counts, confidence, right = sums[:, sums[0] >= FEWEST_DRAWN]
        line = confidence / counts, right / counts
        return {"Calibration": Lines("confidence", "accuracy", {"model": line}, True)}


def _by_bin(rows: Rows) -> Rows:
    counts, confidence, right = rows.T
    places = np.minimum(np.floor(confidence * _BINS), _BINS - 1)
    return as_rows(places, counts, counts * confidence, counts * right)


def _sums_by_bin(rows: Rows) -> Rows:
    return summed_by_key(_by_bin(rows))[:, 1:].T
