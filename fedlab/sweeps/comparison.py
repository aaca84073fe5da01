"""`fedlab compare`: a row for each setting, with its interval over seeds."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedlab.config import catalog
from fedlab.core.intervals import named_estimate
from fedlab.core.metrics import HIGHER_IS_BETTER, split_name
from fedlab.report.display import Display
from fedlab.report.scores import headline
from fedlab.runs.folder import make_folder
from fedlab.runs.result import Result
from fedlab.support import atomic
from fedlab.support.errors import InputError, listing, suggest
from fedlab.sweeps import grouping, pairing, selection, tables, targets
from fedlab.sweeps.attacks import against_attacks
from fedlab.sweeps.grouping import Group
from fedlab.sweeps.labels import label, words_of
from fedlab.sweeps.layout import Layout

log = logging.getLogger(__name__)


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
    direction: str | None = None,
    columns: str | Sequence[str] = (),
    across: str | None = None,
    target: float | None = None,
    attacks: bool = False,
) -> Comparison:
    """Writes a table and figures for all runs in the folders, at any depth."""
    from fedlab.sweeps.page import figures, render_comparison

    if (tune or direction) and not select:
        flag = "--tune" if tune else "--direction"
        raise InputError(f"{flag} needs --select, such as --select val_accuracy.")
    if columns and across:
        raise InputError("--across makes the columns, so leave out --columns.")
    if (across or attacks) and target is not None:
        raise InputError(
            "--target adds columns to the usual table. Leave out --across and --attacks."
        )
    if attacks and (columns or across or select):
        raise InputError(
            "--attacks makes the columns, and a setting that is chosen for each attack would "
            "flatter a defence. Leave out --columns, --across and --select."
        )
    columns = [n.strip() for n in columns.split(",") if n] if isinstance(columns, str) else columns
    if not folders or not all(isinstance(each, str | os.PathLike) for each in folders):
        raise InputError('Give each folder as an argument, as in compare("first", "second").')
    tune = [tune] if tune and isinstance(tune, str) else tune
    notes: list[str] = []
    everyone = grouping.read_groups([Path(folder).expanduser() for folder in folders], notes)
    groups = everyone
    if select:
        groups = selection.select(everyone, select, direction, tune or grouping.TUNED, notes)
    names, metric = [label(group, everyone) for group in groups], _metric(groups, metric)
    bases = pairing.baselines(groups, names, metric, baseline, notes)
    rows = [_row(group, name, metric, base) for group, name, base in zip(groups, names, bases)]
    if target is not None:
        targets.require_comparable(groups, metric, target)
        rows = [row | targets.costs(group, metric, target) for row, group in zip(rows, groups)]
    notes += _warnings(groups, names)
    words, tuned = (
        [words_of(g, everyone) for g in groups],
        (tune or grouping.TUNED) if select else (),
    )
    layout = Layout(groups, rows, words, tuned, metric, notes)
    table = layout.across(across) if across else layout.by_setting(columns)
    table = against_attacks(layout) if attacks else table
    files: dict[str, str | bytes] = {
        "compare.html": render_comparison(table, dict(zip(names, groups)), metric, not attacks),
        "compare.md": table.markdown(),
        "compare.tex": table.latex(),
        "compare.csv": tables.as_csv(rows),
    }
    if not attacks:  # a curve for each defence and attack could not be read
        files |= figures(list(zip(layout.titles(), groups)), metric)
    folder = make_folder(None if out is None else str(out), "compare")
    for name, content in files.items():
        atomic.write(folder / name, content)
    with Display(quiet=False).showing_log():
        log.info("Page: %s", (folder / "compare.html").absolute())
    return Comparison(folder.absolute(), metric, rows, notes, table.markdown())


def _metric(groups: list[Group], wanted: str | None) -> str:
    shared = [name for name in groups[0].first.metrics if all(g.has(name) for g in groups)]
    if not shared:
        firsts = dict.fromkeys(next(iter(group.first.metrics), "none") for group in groups)
        raise InputError(
            f"These runs have no metric in common. Their first ones are {listing(firsts)}. Compare "
            "runs of one kind."
        )
    is_single_node = catalog.is_single_node(groups[0].settings["method.name"])
    whole = [name for name in shared if not name.startswith("partial_")]
    usual = [headline(whole) or headline(shared) or ""]
    for name in [wanted] if wanted else shared if is_single_node else usual:
        if name in shared:
            return name
    raise InputError(
        f"Not every run has {wanted or 'a loss'}.{suggest(wanted or '', shared)} "
        f"All have {listing(shared, 20)}."
    )


def _row(group: Group, name: str, metric: str, base: pairing.Named | None) -> dict[str, Any]:
    runs = list(group.runs.values())
    row: dict[str, Any] = {
        "setting": name,
        "personalised": runs[0].summary["personalised"],
        "seeds": len(runs),
    }
    row |= {"metric": metric} | named_estimate("mean", group.scores(metric))
    seeds = pairing.pairs(group, base[1], metric) if base else []
    differences = group.scores(metric, seeds) - base[1].scores(metric, seeds) if base else []
    row |= {"baseline": base and base[0], "pairs": len(seeds)} | named_estimate(
        "difference", differences
    )
    worst = [found for run in runs if (found := _worst_client(run, metric))]
    worst = worst if len(worst) == len(runs) else []
    row |= named_estimate("worst_client", [score for score, _ in worst])
    row["most_often_worst"] = (
        Counter(client for _, client in worst).most_common(1)[0][0] if worst else None
    )
    row["bytes"] = float(
        np.mean([run.summary["bytes_up"] + run.summary["bytes_down"] for run in runs])
    )
    row["seconds"] = float(np.mean([run.summary["seconds"] for run in runs]))
    row["epsilon"] = float(group.scores("epsilon").max()) if group.has("epsilon") else None
    trivial = "baseline_".join(split_name(metric))
    balanced = metric.replace("accuracy", "balanced_accuracy")
    return row | {
        "delta": group.settings.get("privacy.delta"),
        "failed": len(group.failed),
        "unfinished": len(group.unfinished),
        "simulated_seconds": _mean(group, "simulated_seconds"),
        "trivial": _mean(group, trivial, f"{trivial}_high"),
        "balanced_accuracy": _mean(group, balanced) if balanced != metric else None,
    }


def _mean(group: Group, *names: str) -> float | None:
    """Return the mean of the first of these metrics that every run has."""
    return next((float(group.scores(name).mean()) for name in names if group.has(name)), None)


def _worst_client(run: Result, metric: str) -> tuple[float, str] | None:
    """In the table's own metric, where the clients have a score of that kind."""
    own = {"client_accuracy": "accuracy", "rmse": "loss", "worst_loss": "loss"}.get(metric, metric)
    higher = HIGHER_IS_BETTER.get(own, run.summary.get("higher_is_better", {}).get(own))
    if higher is None:
        return None
    scores = [(c[own], c["name"]) for c in run.summary.get("clients", ()) if c.get(own) is not None]
    if not scores:
        return None
    score, name = min(scores) if higher else max(scores)
    return score**0.5 if metric == "rmse" else score, name


def _warnings(groups: list[Group], names: list[str]) -> list[str]:
    notes = []
    if any(group.settings.get("partition.seed") is not None for group in groups):
        notes.append("partition.seed is fixed, so intervals leave out the luck of the split.")
    if old := [name for name, group in zip(names, groups) if group.settings["protocol"] == 1]:
        notes.append(
            "These rows are from release 0.1.0, whose splits could put a patient or a copied row "
            f"on both sides. Run their sweep again to check or replace them: {listing(old)}."
        )
    for metric, text in (
        ("failed_clients", "lost clients"),
        ("skipped_rounds", "had rounds with too few replies for the aggregator"),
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
        if g.settings["protocol"] == 1
        and any("unattacked_samples" in run.metrics for run in g.runs.values())
    ]:
        notes.append(
            "Release 0.1.0 counted samples that the attack could not move as robust, so "
            f"robust_accuracy is no evidence for: {listing(hit)}."
        )
    idle = {
        name: sum(run.summary.get("learnt") is False for run in group.runs.values())
        for name, group in zip(names, groups)
    }
    if hit := [f"{n} ({idle[n]} of {len(g.runs)})" for n, g in zip(names, groups) if idle[n]]:
        notes.append(f"Runs of these rows did not beat the trivial predictor: {listing(hit)}.")
    return notes
