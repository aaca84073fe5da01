"""`fedlab compare`: a row for each setting, with its interval over seeds."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedlab import atomic
from fedlab.config import catalog
from fedlab.display import Display
from fedlab.errors import InputError, listing, suggest
from fedlab.intervals import half_width
from fedlab.runs.folder import make_folder
from fedlab.runs.result import Result
from fedlab.sweeps import grouping, tables
from fedlab.sweeps.grouping import Group
from fedlab.sweeps.labels import label

log = logging.getLogger(__name__)
_Named = tuple[str, Group]
_PLAIN = {"aggregator.name": "mean", "privacy.name": "none", "compression.name": "none"}


@dataclass(frozen=True)
class Comparison:
    folder: Path
    metric: str
    rows: list[dict[str, Any]] = field(repr=False)  # as in compare.csv, with None for an empty cell
    notes: list[str]
    markdown: str = field(repr=False)


def compare(
    *folders: str | os.PathLike[str],
    select: str | None = None,
    tune: str | Sequence[str] = (),
    metric: str | None = None,
    baseline: str | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Writes compare.html, .md, .tex and .csv for all runs in the folders, at any depth."""
    from fedlab.report.comparison_page import render_comparison

    if tune and not select:
        raise InputError("--tune needs --select, such as --select val_accuracy.")
    if not folders or not all(isinstance(each, str | os.PathLike) for each in folders):
        raise InputError('Give each folder as an argument, as in compare("first", "second").')
    tune = [tune] if tune and isinstance(tune, str) else tune
    notes: list[str] = []
    everyone = grouping.read_groups([Path(folder).expanduser() for folder in folders], notes)
    groups = (
        grouping.select(everyone, select, tune or grouping.TUNED, notes) if select else everyone
    )
    names, metric = [label(group, everyone) for group in groups], _metric(groups, metric)
    bases = _baselines(groups, names, baseline, notes)
    rows = [_row(group, name, metric, base) for group, name, base in zip(groups, names, bases)]
    notes += _warnings(groups, names)
    table = tables.Table.of(rows, metric, notes)
    files = {
        "html": render_comparison(table, dict(zip(names, groups)), metric),
        "md": table.markdown(),
        "tex": table.latex(),
        "csv": tables.as_csv(rows),
    }
    folder = make_folder(None if out is None else str(out), "compare")
    for ending, text in files.items():
        atomic.write(folder / f"compare.{ending}", text)
    with Display(quiet=False).showing_log():
        log.info("Page: %s", (folder / "compare.html").absolute())
    return Comparison(folder.absolute(), metric, rows, notes, files["md"])


def _metric(groups: list[Group], wanted: str | None) -> str:
    shared = [
        n for n in next(iter(groups[0].runs.values())).metrics if all(g.has(n) for g in groups)
    ]
    if not shared:
        raise InputError("These runs have no metric in common. Compare those of one kind.")
    is_single_node = catalog.is_single_node(groups[0].settings["method.name"])
    for name in [wanted] if wanted else shared if is_single_node else ["accuracy", "rmse", "loss"]:
        if name in shared:
            return name
    raise InputError(
        f"Not every run has {wanted or 'a loss'}.{suggest(wanted or '', shared)} "
        f"All have {listing(shared, 20)}."
    )


def _baselines(
    groups: list[Group], names: list[str], wanted: str | None, notes: list[str]
) -> list[_Named | None]:
    """For each row, the baseline on the same samples and under the most similar conditions."""
    rows = list(zip(names, groups))
    fitting = [row for row in rows if set((wanted or "fedavg").split()) <= set(row[0].split())]
    if wanted and not fitting:
        raise InputError(f"--baseline {wanted} matches no row. The rows are: {listing(names)}.")
    if not wanted and len(fitting) in (0, len(rows)):  # the plainest row on each set of samples
        plain_last = sorted(
            rows, key=lambda row: -sum(row[1].settings.get(k) == v for k, v in _PLAIN.items())
        )[::-1]
        fitting = list({group.samples: (name, group) for name, group in plain_last}.values())
    nearest = [_nearest(group, fitting) for group in groups]
    if tied := [name for name, found in zip(names, nearest) if len(found) > 1]:
        notes.append(
            f"Several baselines are equally like these rows, and the first is taken, not the best: "
            f"{listing(tied)}. Choose with --select or --baseline."
        )
    return [found[0] if found else None for found in nearest]


def _nearest(group: Group, rows: list[_Named]) -> list[_Named]:
    rows = [row for row in rows if row[1].samples == group.samples]
    distances = [group.distance(other) for _, other in rows]
    least = min(distances, default=None)
    return [row for row, distance in zip(rows, distances) if distance == least]


def _row(group: Group, name: str, metric: str, base: _Named | None) -> dict[str, Any]:
    runs = list(group.runs.values())
    row: dict[str, Any] = {
        "setting": name,
        "personalised": runs[0].summary["personalised"],
        "seeds": len(runs),
    }
    row |= {"metric": metric} | _estimate("mean", group.scores(metric))
    seeds = [seed for seed in group.runs if base and base[1] is not group and seed in base[1].runs]
    differences = group.scores(metric, seeds) - base[1].scores(metric, seeds) if base else []
    row |= {"baseline": base and base[0], "pairs": len(seeds)} | _estimate(
        "difference", differences
    )
    worst = [found for run in runs if (found := _worst_client(run, metric))]
    worst = worst if len(worst) == len(runs) else []
    row |= _estimate("worst_client", [score for score, _ in worst])
    row["most_often_worst"] = (
        Counter(client for _, client in worst).most_common(1)[0][0] if worst else None
    )
    row["bytes"] = float(
        np.mean([run.summary["bytes_up"] + run.summary["bytes_down"] for run in runs])
    )
    row["seconds"] = float(np.mean([run.summary["seconds"] for run in runs]))
    row["epsilon"] = float(group.scores("epsilon").max()) if group.has("epsilon") else None
    return row | {"delta": group.settings.get("privacy.delta")}


def _estimate(name: str, values: Any) -> dict[str, float | None]:
    return {
        name: float(np.mean(values)) if len(values) else None,
        f"{name}_interval": float(half_width(values)) if len(values) > 1 else None,
    }


def _worst_client(run: Result, metric: str) -> tuple[float, str] | None:
    """In the table's own metric, where the clients have a score of that kind."""
    own = {"client_accuracy": "accuracy", "rmse": "loss", "worst_loss": "loss"}.get(metric, metric)
    if own not in ("accuracy", "loss"):
        return None
    scores = [(c[own], c["name"]) for c in run.summary["clients"] if c.get(own) is not None]
    if not scores:
        return None
    score, name = max(scores) if own == "loss" else min(scores)
    return score**0.5 if metric == "rmse" else score, name


def _warnings(groups: list[Group], names: list[str]) -> list[str]:
    notes = []
    if any(group.settings.get("partition.seed") is not None for group in groups):
        notes.append("partition.seed is fixed, so intervals leave out the luck of the split.")
    for metric, text in (
        ("failed_clients", "lost clients"),
        ("skipped_rounds", "had rounds with too few replies for the aggregator"),
        ("unscored_clients", "could not score some clients"),
    ):
        if hit := [
            n
            for n, g in zip(names, groups)
            if any(metric in row for run in g.runs.values() for row in run.history)
        ]:
            notes.append(f"Runs of these rows {text}; see their run.log: {listing(hit)}.")
    if hit := [
        n
        for n, g in zip(names, groups)
        if any("unattacked_samples" in run.metrics for run in g.runs.values())
    ]:
        notes.append(
            f"The attack found no gradient on some samples, so robust_accuracy is "
            f"no evidence for: {listing(hit)}."
        )
    return notes
