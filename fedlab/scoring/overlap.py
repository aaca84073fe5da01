"""Macro F1, Dice and IoU, which all follow from three counts for each class."""

import numpy as np
import torch

from fedlab.core.disclosure import reportable
from fedlab.core.metrics import Metrics
from fedlab.core.pictures import Bars, Confusion, Picture
from fedlab.scoring.measure import (
    MOST_NAMED,
    Measure,
    Reports,
    Rows,
    Seen,
    as_rows,
    named_scores,
    summed_by_key,
)


class Overlap(Measure):
    """A row is (class, hits, predicted, actual, all counted, samples that have the class).

    Dice is F1 over pixels. A class that is neither there nor predicted is left out of a mean.
    """

    adds_up = True
    columns, is_keyed = 6, True

    def __init__(
        self, names: list[str], are_rivals: bool, scores: list[str], first_class: int = 0
    ) -> None:
        self._names, self._are_rivals, self._first = names, are_rivals, first_class
        self.directions = dict.fromkeys(scores, True)

    def take(self, seen: Seen) -> Rows:
        counted, classes = seen.counted[..., None], torch.arange(len(self._names)).to(seen.y.device)
        if self._are_rivals:
            said, has = (each[..., None] == classes for each in (seen.logits.argmax(-1), seen.y))
        else:
            said, has, counted = seen.logits > 0, seen.y > 0, seen.y >= 0
        said, has = said & counted, has & counted
        sums = (each.sum((0, 1)) for each in (said & has, said, has, counted))
        return as_rows(classes, *sums, has.any(1).sum(0))

    def rows(self, taken: list[Rows]) -> Rows:
        return summed_by_key(np.concatenate(taken))

    def told(self, rows: Rows, min_rows: int) -> tuple[Rows, bool]:
        having, lacking = rows[:, 5], rows[:, 4] - rows[:, 3]
        is_open = ~((having > 0) & (having < min_rows) | (lacking > 0) & (lacking < min_rows))
        if self._are_rivals:
            is_open &= reportable(torch.from_numpy(having), min_rows).numpy()
        return rows[is_open], bool(is_open.all())

    def scores(self, reports: Reports) -> Metrics:
        if not (each := self._f1(reports.rows)):
            return {}
        f1, scores = np.array(list(each.values())), Metrics()
        trivial = self._f1(np.concatenate(list(map(self._trivial, reports.groups()))))
        base = np.array([trivial.get(key, 0) for key in each])
        for name in self.directions:
            ours, theirs = (v / (2 - v) if name == "iou" else v for v in (f1, base))
            scores |= {name: float(ours.mean()), f"baseline_{name}": float(theirs.mean())}
        return scores | (named_scores("dice", self._names, each) if "dice" in scores else {})

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        each, name = self._f1(reports.rows), "Dice" if "dice" in self.directions else "F1"
        if not 1 < len(each) <= MOST_NAMED:
            return {}
        return {f"{name} by class": Bars(name, {self._names[k]: v for k, v in each.items()})}

    def _f1(self, rows: Rows) -> dict[int, float]:
        return {
            int(key): 2 * hits / (said + has)
            for key, hits, said, has, *_ in summed_by_key(rows)
            if said + has and key >= self._first
        }

    def _trivial(self, rows: Rows) -> Rows:
        """Return the rows of answering with the commonest class, or with yes to every label."""
        key, _, _, has, total, having = summed_by_key(rows).T
        says = has > 0
        if self._are_rivals and len(key):
            says = key == key[np.where(key >= self._first, has, -1).argmax()]
        return as_rows(key, has * says, total * says, has, total, having)


class Confusions(Measure):
    """A row is (true class, predicted class, samples)."""

    columns, stays_on_nodes = 3, True

    def __init__(self, classes: list[str]) -> None:
        self._classes = classes

    def take(self, seen: Seen) -> Rows:
        return as_rows(seen.y[seen.counted], seen.logits.argmax(-1)[seen.counted], 1)

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        counts, rows = np.zeros((len(self._classes),) * 2, np.int64), reports.rows.astype(np.int64)
        np.add.at(counts, (rows[:, 0], rows[:, 1]), rows[:, 2])
        return {"Confusion matrix": Confusion(self._classes, counts)}
