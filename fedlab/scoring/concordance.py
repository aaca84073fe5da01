"""Harrell's C-index and Cox's partial likelihood, for times that may be censored."""

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.core.metrics import Metrics
from fedlab.core.pictures import Lines, Picture
from fedlab.scoring.measure import FEWEST_DRAWN, Measure, Reports, Rows, Seen, as_rows
from fedlab.training.losses import cox_losses

_TIMES = 40  # at which a survival curve may be drawn


class Concordance(Measure):
    """A row is one sample's (time, event, risk), so that pairs across clients count too."""

    columns, stays_on_nodes = 3, True
    directions = {"c_index": True}  # noqa: RUF012

    def take(self, seen: Seen) -> Rows:
        return as_rows(*seen.y[:, 0].T, seen.logits[:, 0, 0])

    def scores(self, reports: Reports) -> Metrics:
        rows = reports.rows
        return _index("c_index", *concordant_pairs(rows), rows[:, 1].sum())

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        rows = reports.rows[reports.rows[:, 2].argsort(kind="stable")]
        times = np.linspace(0, np.quantile(rows[:, 0], 0.9), _TIMES)
        halves = zip(("lower predicted risk", "higher predicted risk"), np.array_split(rows, 2))
        points = ((name, half, _after_enough_events(half, times)) for name, half in halves)
        lines = {
            name: (own, _kaplan_meier(half, own)) for name, half, own in points if len(own) > 1
        }
        picture = Lines("time", "share without an event", dict(lines))
        return {"Survival of each half": picture} if lines else {}


class WithinClients(Concordance):
    """One row: (concordant pairs, comparable pairs, summed loss, events), all within one client."""

    columns, stays_on_nodes = 4, False
    directions = {"client_c_index": True, "loss": False}  # noqa: RUF012

    def rows(self, taken: list[Rows]) -> Rows:
        rows = np.concatenate(taken)
        time, event, risk = torch.from_numpy(rows).T
        loss = cox_losses(risk, time, torch.ones_like(time, dtype=torch.bool)) @ event
        return as_rows(*concordant_pairs(rows), loss, event.sum())

    def told(self, rows: Rows, min_rows: int) -> tuple[Rows, bool]:
        return (rows[:0], False) if 0 < rows[0, 3] < min_rows else (rows, True)

    def scores(self, reports: Reports) -> Metrics:
        concordant, comparable, loss, events = reports.rows.sum(0).tolist()
        scores = _index("client_c_index", concordant, comparable, events)
        return scores | ({"loss": loss / events} if events else {})

    def explanation(self, reports: Reports) -> str:
        return "client_c_index and the loss compare each sample with those of its own client alone."

    def pictures(self, reports: Reports) -> dict[str, Picture]:
        return {}


def _index(name: str, concordant: float, comparable: float, events: float) -> Metrics:
    if not comparable:
        return {}
    # Without censoring, random risks give Kendall's tau a deviation of about 2 / (3 sqrt(n)).
    chance = {f"baseline_{name}": 0.5, f"baseline_{name}_se": float(1 / (3 * events**0.5))}
    return {name: float(concordant / comparable), **chance}


def concordant_pairs(rows: Rows) -> tuple[float, float]:
    """A pair is comparable if one had its event while the other was still observed.

    It is concordant if that one had the higher risk, and counts half if their risks are equal.
    """
    time, event, risk = rows.T
    ranks = np.unique(risk, return_inverse=True)[1]
    keys = np.unique(np.stack([-time, event], 1), axis=0, return_inverse=True)[1].ravel()
    comparable = np.searchsorted(np.sort(keys), keys) @ event
    counts = []
    for signed in (ranks, ranks.max() - ranks):
        order = np.lexsort((-signed, keys))  # no event then counts another of the same time
        counts.append(_smaller_before(signed[order]) @ event[order])
    return float(comparable + counts[0] - counts[1]) / 2, float(comparable)


def _smaller_before(ranks: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count each rank's smaller predecessors, by the highest bit in which the two differ."""
    total = np.zeros(len(ranks), np.int64)
    for bit in range(int(ranks.max()).bit_length()):
        order = np.argsort(higher := ranks >> (bit + 1), kind="stable")
        is_set = ranks[order] >> bit & 1
        unset = np.r_[0, np.cumsum(1 - is_set)]
        total[order] += is_set * (unset[:-1] - unset[np.searchsorted(higher[order], higher[order])])
    return total


def _after_enough_events(rows: Rows, times: Rows) -> Rows:
    """Return 0, and those `times` that have enough events since the one before."""
    kept, drawn = [0.0], 0
    for time, events in zip(
        times, np.searchsorted(np.sort(rows[rows[:, 1] > 0, 0]), times, "right")
    ):
        if events >= drawn + FEWEST_DRAWN:
            kept, drawn = [*kept, time], events
    return np.array(kept)


def _kaplan_meier(rows: Rows, times: Rows) -> Rows:
    when, events = np.unique(rows[rows[:, 1] > 0, 0], return_counts=True)
    at_risk = len(rows) - np.searchsorted(np.sort(rows[:, 0]), when)
    return np.r_[1, np.cumprod(1 - events / at_risk)][np.searchsorted(when, times, "right")]
