"""AUROC and AUPRC: how well a model ranks the samples of a class above the others."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional as F

from fedlab.core.disclosure import reportable
from fedlab.core.metrics import Metrics
from fedlab.core.pictures import Lines, Picture
from fedlab.scoring.measure import (
    Measure,
    Reports,
    Rows,
    Seen,
    as_rows,
    binned,
    dense,
    grouped,
    named_scores,
    sparse,
)

MOST_CURVES = 10
_GRID, _FINEST, _REACH = 1024, 1e-4, 15  # a secure sum's bins are 3% wide, up to scores of 160
_POINTS = 200  # of a drawn curve
_PARTS = 5  # into which a bin is spread


class Ranking(Measure):
    """A row is (class, whether its samples have that class, their number, and the mean and the
    standard deviation of their scores).

    With several classes or labels, each is ranked against the rest and the scores are averaged.
    """

    adds_up = True
    columns, is_keyed, needs_label_shares = 5, True, True

    def __init__(self, names: list[str], are_rivals: bool, scores: list[str]) -> None:
        self._names, self._are_rivals = names, are_rivals
        self.directions = dict.fromkeys(scores, True)

    def take(self, seen: Seen) -> Rows:
        # Logits and not probabilities, which round to 1 and would then be ties.
        scores, has = seen.logits[:, 0].double(), seen.y[:, 0]
        if self._are_rivals and len(self._names) == 2:
            return as_rows(1, has, 1, scores[:, 1] - scores[:, 0], 0)
        if self._are_rivals:
            scores, has = scores.log_softmax(1), F.one_hot(has, len(self._names))
        rows = as_rows(np.arange(len(self._names)), has, 1, scores, 0)
        return rows[rows[:, 1] >= 0]  # a label may be unknown

    def told(self, rows: Rows, min_rows: int) -> tuple[Rows, bool]:
        columns, told = dict(grouped(rows)), [rows[:0]]
        positives = torch.tensor([own[:, 0].sum() for own in columns.values()])
        is_open = reportable(positives, min_rows) | (not self._are_rivals)
        for (column, own), may_be_told in zip(columns.items(), is_open):
            sides = [own[own[:, 0] == has, 2:] for has in (0, 1)]
            if may_be_told and not any(0 < len(side) < min_rows for side in sides):
                bins = ((has, part) for has in (0, 1) for part in binned(sides[has], min_rows))
                told.append(np.array([(column, has, *_moments(part[:, 0])) for has, part in bins]))
        return np.concatenate(told), len(told) > len(columns)

    def as_sums(self, rows: Rows, outputs: int) -> Rows:
        """Count the scores in bins that are even in their logarithm, on either side of 0."""
        column, has, counts, means, spreads = rows.T
        places = _GRID // 2 + np.floor(np.arcsinh(means / _FINEST) * _GRID / (2 * _REACH))
        moments = counts, counts * means, counts * (means**2 + spreads**2)
        keyed = as_rows(column, has, places.clip(0, _GRID - 1), *moments)
        return dense(keyed, [len(self._names), 2, _GRID])

    def from_sums(self, sums: Rows) -> Rows:
        column, has, _, counts, totals, squares = sparse(sums).T
        means = totals / counts
        return as_rows(
            column, has, counts, means, (squares / counts - means**2).clip(0) ** 0.5 * (counts > 1)
        )

    def scores(self, reports: Reports) -> Metrics:
        columns = _with_both_sides(_spread(reports))
        if not columns:
            return {}
        trivial = _with_both_sides(_trivial_rows(reports))
        scores = Metrics()
        for name, area in (("auroc", _auroc), ("auprc", _auprc)):
            if name in self.directions:
                each = {column: area(own) for column, own in columns.items()}
                scores[name] = float(np.mean(list(each.values())))
                scores[f"baseline_{name}"] = float(np.mean(list(map(area, trivial.values()))))
                if name == "auroc" and not self._are_rivals:
                    scores |= named_scores(name, self._names, each)
        if "auroc" in scores:
            scores["baseline_auroc_se"] = float(np.mean(list(map(_chance, columns.values()))))
            if (reports.rows[:, 2] > 1).any():
                ends = (_with_both_sides(_moved(reports, up)).values() for up in (0, 1))
                low, high = (np.mean(list(map(_auroc, each))) for each in ends)
                scores["auroc_error"] = float(max(scores["auroc"] - low, high - scores["auroc"]))
        return scores

    def explanation(self, reports: Reports) -> str | None:
        if (reports.rows[:, 2] > 1).any():
            return (
                "AUROC and AUPRC are approximate, because the nodes send histograms and no "
                "sample's score. auroc_error is the worst case, and the usual error is far less."
            )
        return None

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        lines = {}
        for column, own in list(_with_both_sides(_spread(reports)).items())[:MOST_CURVES]:
            true, false = _counts_above(own)
            kept = np.unique(np.linspace(0, len(true) - 1, _POINTS).astype(int))
            name = f"{self._names[column]} ({_auroc(own):.3f})"
            lines[name] = false[kept] / false[-1], true[kept] / true[-1]
        picture = Lines("false positive rate", "true positive rate", dict(lines), True)
        return {"ROC, with the area under each curve": picture} if lines else {}


def _moments(scores: Rows) -> tuple[int, float, float]:
    above = scores - scores[0]  # so that tied scores stay exactly tied
    return len(scores), scores[0] + above.mean(), above.std()


def _with_both_sides(rows: Rows) -> dict[int, Rows]:
    return {column: own for column, own in grouped(rows) if own[:, 0].min() < own[:, 0].max()}


def _trivial_rows(reports: Reports) -> Rows:
    """Personal models rank samples by their client alone, if the clients' labels differ."""
    parts = []
    for client, rows in reports.by_client.items():
        shares = reports.label_shares.get(client)
        scores = 0 if shares is None else shares[rows[:, 0].astype(int)]
        parts.append(as_rows(*rows[:, :3].T, scores))
    return np.concatenate(parts)


def _histograms(reports: Reports) -> Iterator[tuple[int, int, Rows, Rows, Rows]]:
    """Yield the class, the side, the counts, the rising means and the spreads of each histogram."""
    for rows in reports.by_client.values():
        for column, own in grouped(rows):
            for has, side in grouped(own):
                counts, means, spreads = side[side[:, 1].argsort(kind="stable")].T
                yield column, has, counts, means, spreads


def _spread(reports: Reports) -> Rows:
    """Return each bin as a few points with its mean and spread, skewed as a normal's ranks are.

    At a single point they would all rank above the samples between them, which flatters both areas.
    """
    if (rows := reports.rows)[:, 2].max() == 1:
        return rows[:, :4]
    from scipy.special import ndtri

    parts = []
    for column, has, counts, means, spreads in _histograms(reports):
        ranks = counts.cumsum()[:, None] - counts[:, None] * (np.arange(_PARTS) + 0.5) / _PARTS
        z = ndtri((ranks + 1 / 8) / (counts.sum() + 1 / 4))  # Blom's normal scores
        z = (z - z.mean(1, keepdims=True)) / z.std(1, keepdims=True)
        scores = means[:, None] + spreads[:, None] * z
        parts.append(as_rows(column, has, counts[:, None] / _PARTS, scores))
    return np.concatenate(parts)


def _moved(reports: Reports, up: int) -> Rows:
    """Return the bins at their extremes. A bin's samples lie between its neighbours' means, and
    within sqrt(count - 1) standard deviations of its own (Samuelson).
    """
    parts = []
    for column, has, counts, means, spreads in _histograms(reports):
        reach = spreads * np.sqrt(counts - 1)
        highest = np.minimum(means + reach, np.r_[means[1:], np.inf])
        lowest = np.maximum(means - reach, np.r_[-np.inf, means[:-1]])
        parts.append(as_rows(column, has, counts, highest if has == up else lowest))
    return np.concatenate(parts)


def _counts_above(rows: Rows) -> tuple[Rows, Rows]:
    """Return the true and the false positives at each threshold, from the highest down."""
    has, counts, scores = rows.T
    places = np.unique(-scores, return_inverse=True)[1]
    true, false = (np.r_[0, np.bincount(places, counts * side).cumsum()] for side in (has, 1 - has))
    return true, false


def _auroc(rows: Rows) -> float:
    true, false = _counts_above(rows)
    return float(np.trapezoid(true, false) / (true[-1] * false[-1]))


def _auprc(rows: Rows) -> float:
    """The average precision, which does not interpolate between thresholds."""
    true, false = _counts_above(rows)
    return float(np.diff(true) @ (true[1:] / (true + false)[1:]) / true[-1])


def _chance(rows: Rows) -> float:
    """Return the standard deviation of the AUROC of random scores (Mann and Whitney)."""
    positives, total = rows[:, 0] @ rows[:, 1], rows[:, 1].sum()
    return float(np.sqrt((total + 1) / (12 * positives * (total - positives))))
