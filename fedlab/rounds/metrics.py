"""A round's metrics, pooled from the clients' scalars."""

from collections.abc import Mapping
from typing import Any

from fedlab.core.metrics import PARTIAL, RESERVED_METRICS, Metrics
from fedlab.pieces.noisy_scores import SPENT
from fedlab.support.errors import RunError
from fedlab.wire.exchange import RoundStats


def training_metrics(stats: RoundStats) -> Metrics:
    metrics: Metrics = {"bytes_up": stats.bytes_up, "bytes_down": stats.bytes_down}
    totals = stats.totals
    weights, names = totals.numbers("num-examples"), totals.names
    if (samples := weights.sum()) and "loss" in names:
        metrics["train_loss"] = float((totals.numbers("loss") * weights).sum() / samples)
    for name in names:
        kind, _, metric = name.partition("/")
        if kind == "total":
            total = float(totals.scalar(name).sum())
            metrics[metric] = int(total) if total.is_integer() else total
        elif kind == "peak":
            metrics[metric] = float(totals.scalar(name).max())
    if stats.failures:
        metrics["failed_clients"] = len(stats.failures)
    if stats.request.dropped:
        metrics["dropped_clients"] = stats.request.dropped
    return metrics


def method_metrics(returned: Any) -> Metrics:
    """What a method's `aggregate` returned, as plain numbers under names of its own."""
    if not isinstance(returned, Mapping | None):
        raise RunError(f"aggregate should return a dict of metrics, not {type(returned).__name__}.")
    metrics: Metrics = {}
    for name, value in (returned or {}).items():
        if name in RESERVED_METRICS:
            raise RunError(f"aggregate returned {name}, one of fedlab's own metrics. Rename it.")
        if all(size == 1 for size in getattr(value, "shape", [0])):  # of NumPy or torch
            value = value.item()
        if not (isinstance(name, str) and isinstance(value, int | float)):
            raise RunError(f"aggregate's metric {name!r} should be one number, with a name.")
        metrics[name] = int(value) if isinstance(value, bool) else value
    return metrics


def evaluation_metrics(scores: Metrics, stats: RoundStats) -> Metrics:
    """Return the scores and the account of their round. A score that lacks some clients' samples
    is renamed, as from accuracy to partial_accuracy.
    """
    covered, metrics = {split: stats.covers(split) for split in ("test", "val")}, Metrics()
    for name, value in scores.items():
        is_whole = covered["val" if name.startswith("val_") else "test"]
        metrics[name if is_whole or name.startswith(PARTIAL) else PARTIAL + name] = value
    if blind := int(stats.totals.scalar("test/blind").sum()):
        metrics["unattacked_samples"] = blind
    metrics["eval_bytes_down"] = stats.bytes_down
    if unscored := len(stats.failures) + int(stats.totals.scalar(SPENT).sum()):
        metrics["unscored_clients"] = unscored
    return metrics
