"""A round's metrics, pooled from the clients' scalars."""

from collections.abc import Mapping
from typing import Any

from fedlab.errors import RunError
from fedlab.exchange import Tally
from fedlab.screening import RESERVED_METRICS

Metrics = dict[str, int | float]


def training_metrics(tally: Tally) -> Metrics:
    metrics: Metrics = {"bytes_up": tally.bytes_up, "bytes_down": tally.bytes_down}
    weights = tally.scalar("num-examples")
    if weights.sum() and "loss" in tally.scalar_names:
        metrics["train_loss"] = float(tally.scalar("loss") @ weights / weights.sum())
    for name in tally.scalar_names:
        kind, _, metric = name.partition("/")
        if kind == "total":
            total = float(tally.scalar(name).sum())
            metrics[metric] = int(total) if total.is_integer() else total
        elif kind == "peak":
            metrics[metric] = float(tally.scalar(name).max())
    if tally.failures:
        metrics["failed_clients"] = len(tally.failures)
    if tally.request.dropped:
        metrics["dropped_clients"] = tally.request.dropped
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


def evaluation_metrics(tally: Tally) -> Metrics:
    """Pools whichever of the sums `correct`, `robust` and `loss` the clients sent."""
    metrics: Metrics = {}
    for split, prefix in (("test", ""), ("val", "val_")):
        samples = tally.scalar(f"{split}/samples")
        for name, metric in (
            ("correct", "accuracy"),
            ("robust", "robust_accuracy"),
            ("loss", "loss"),
        ):
            if samples.sum() and f"{split}/{name}" in tally.scalar_names:
                sums = tally.scalar(f"{split}/{name}")
                metrics[prefix + metric] = float(sums.sum() / samples.sum())
                if name == "correct":
                    metrics[f"{prefix}client_accuracy"] = float(
                        (sums / samples)[samples > 0].mean()
                    )
        if samples.sum() and f"{split}/deviations" in tally.scalar_names:
            metrics |= {prefix + k: v for k, v in _regression_metrics(tally, split).items()}
    if blind := int(tally.scalar("test/blind").sum()):
        metrics["unattacked_samples"] = blind
    metrics["eval_bytes_down"] = tally.bytes_down
    if tally.failures:
        metrics["unscored_clients"] = len(tally.failures)
    return metrics


def _regression_metrics(tally: Tally, split: str) -> Metrics:
    errors, deviations, mean, squares = (
        float(tally.scalar(f"{split}/{name}").sum() / tally.scalar(f"{split}/samples").sum())
        for name in ("loss", "deviations", "targets", "squares")
    )
    metrics, variance = {"rmse": max(errors, 0) ** 0.5, "mae": deviations}, squares - mean**2
    return metrics | ({"r2": 1 - errors / variance} if variance > 1e-12 * squares else {})


def client_means(tally: Tally, name: str, clients: int) -> list[float | None]:
    """Each client's sum per test sample, or None if it has no such samples or did not answer."""
    means: list[float | None] = [None] * clients
    sums = zip(tally.scalar(name).tolist(), tally.scalar("test/samples").tolist())
    for client, (total, samples) in zip(tally.clients, sums):
        if samples:
            means[client] = total / samples
    return means
