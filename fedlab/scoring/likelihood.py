"""The loss of labels, pixels and tokens, and the perplexity."""

import math

import numpy as np
import torch

from fedlab.core.metrics import Metrics
from fedlab.core.pictures import Lines, Picture
from fedlab.scoring.measure import Measure, Reports, Rows, Seen, as_rows, summed_by_key
from fedlab.training.losses import label_losses

LARGEST_LOSS = 700  # whose exponential a float can hold


class Likelihood(Measure):
    """One row: (summed loss, right answers, counted labels)."""

    adds_up = True
    columns = 3

    def __init__(self, accuracy: str | None = None, perplexity: bool = False) -> None:
        self._accuracy = accuracy
        self.directions = {"perplexity": False} if perplexity else {}
        self.directions |= {"loss": False} | ({accuracy: True} if accuracy else {})

    def take(self, seen: Seen) -> Rows:
        losses = label_losses(seen.logits, seen.y)[seen.counted].double()
        known = (seen.y >= 0).sum(-1).flatten() if seen.y.ndim > 2 else torch.ones_like(losses)
        right = (seen.logits.argmax(-1) == seen.y)[seen.counted].sum() if self._accuracy else 0
        return as_rows((losses * known).sum(), right, known.sum())

    def rows(self, taken: list[Rows]) -> Rows:
        return np.sum(taken, 0)

    def scores(self, reports: Reports) -> Metrics:
        loss, right, count = reports.rows.sum(0).tolist()
        if not count:
            return {}
        found = {"loss": loss / count, "perplexity": math.exp(min(loss / count, LARGEST_LOSS))}
        return {name: found.get(name, right / count) for name in self.directions}


class Frequencies(Measure):
    """A row is (token, count). These would tell much about a node's text."""

    columns, stays_on_nodes = 2, True

    def take(self, seen: Seen) -> Rows:
        return as_rows(*np.unique(seen.y[seen.counted].numpy(force=True), return_counts=True))

    def rows(self, taken: list[Rows]) -> Rows:
        return summed_by_key(np.concatenate(taken))

    def scores(self, reports: Reports) -> Metrics:
        groups = [summed_by_key(rows)[:, 1] for rows in reports.groups()]
        total = sum(counts.sum() for counts in groups)
        loss = float(sum(counts @ np.log(counts.sum() / counts) for counts in groups) / total)
        commonest = float(sum(counts.max() for counts in groups) / total)
        scores = {"loss": loss, "perplexity": math.exp(loss), "token_accuracy": commonest}
        return {f"baseline_{name}": value for name, value in scores.items()}


class ByPosition(Measure):
    """A row is (position, summed loss, counted tokens)."""

    columns, stays_on_nodes = 3, True

    def take(self, seen: Seen) -> Rows:
        losses = torch.where(seen.counted, label_losses(seen.logits, seen.y), 0)
        return as_rows(np.arange(losses.shape[1]), losses.sum(0), seen.counted.sum(0))

    def rows(self, taken: list[Rows]) -> Rows:
        return summed_by_key(np.concatenate(taken))

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        rows = summed_by_key(reports.rows)
        place, loss, count = rows[rows[:, 2] > 0].T
        line = {"test loss": (place + 1, loss / count)}
        return {"Loss by position": Lines("tokens of context", "nats per token", dict(line))}
