"""Finished runs, grouped by their settings, and the choice among settings on validation scores."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from fedlab.config import catalog
from fedlab.errors import InputError, listing, suggest
from fedlab.runs.folder import RunFolder
from fedlab.runs.result import Result, read_result
from fedlab.runs.settings import result_settings

TUNED = ("train.*", "method.*")
_NEVER_TUNED = ("method.name", "method.factory")
_SAME_RESULT = ("engine", "device", "eval.every")


@dataclass(frozen=True)
class Group:
    """Runs that differ in `seed` alone."""

    settings: dict[str, Any]
    runs: dict[int, Result]

    def scores(self, metric: str, seeds: Iterable[int] | None = None) -> np.ndarray:
        return np.array(
            [self.runs[s].metrics[metric] for s in (self.runs if seeds is None else seeds)]
        )

    def has(self, metric: str) -> bool:
        return all(metric in run.metrics for run in self.runs.values())

    @property
    def samples(self) -> str:
        """Equal for two groups that train and score on the same samples, seed for seed."""
        keys = ("data.*", "partition.*", "clients", "deploy.*")
        return identity({k: v for k, v in self.settings.items() if _matches(k, keys)})

    def distance(self, other: "Group") -> tuple[int, int]:
        """In how many conditions, such as faults or the model, and in how many tuned keys."""
        ours, theirs = self.settings, other.settings
        differing = [key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key)]
        tuned = sum(_matches(key, TUNED) for key in differing)
        return len(differing) - tuned, tuned


def is_better_low(metric: str) -> bool:
    return metric.endswith(("loss", "rmse", "mae", "gap")) or "loss/" in metric


def read_groups(folders: Sequence[Path], notes: list[str]) -> list[Group]:
    groups: dict[str, Group] = {}
    unfinished, repeats = list[str](), list[str]()
    found = {path.resolve(): path for folder in folders for path in _run_folders(folder)}
    for folder in map(RunFolder, found.values()):
        summary = folder.read_summary()
        if summary.get("status") != "completed":
            unfinished.append(f"{folder.path.name} ({summary.get('status', 'no summary')})")
            continue
        settings = result_settings(folder.read_config(), summary.get("sources", {}))
        seed = settings.pop("seed")
        settings = {key: value for key, value in settings.items() if key not in _SAME_RESULT}
        group = groups.setdefault(identity(settings), Group(settings, {}))
        if seed in group.runs:  # counted twice, it would narrow the interval
            repeats.append(folder.path.name)
        else:
            group.runs[seed] = read_result(folder)
    if unfinished:
        notes.append(
            f"These runs did not complete and are left out, which flatters a setting that fails "
            f"on some seeds: {listing(unfinished)}."
        )
    if repeats:
        notes.append(
            f"These runs repeat another's settings and seed, and are left out: {listing(repeats)}."
        )
    if not groups:
        raise InputError(f"There is no completed run in {listing(folders)}.")
    return sorted(
        groups.values(), key=lambda group: [_order(v) for _, v in by_importance(group.settings)]
    )


def select(groups: list[Group], metric: str, tuned: Sequence[str], notes: list[str]) -> list[Group]:
    """Of the groups that differ only in `tuned` keys, the best on the seeds that they all have."""
    if not metric.startswith("val_"):
        raise InputError(f"--select {metric} would tune on test data. Use val_{metric}.")
    for pattern in set(tuned) - set(TUNED):
        if not any(_matches(key, [pattern]) for group in groups for key in group.settings):
            raise InputError(
                f"--tune {pattern} matches no key.{suggest(pattern, groups[0].settings)}"
            )
    rivals = defaultdict(list)
    for group in groups:
        if not group.has(metric):
            names = [
                name for name in next(iter(group.runs.values())).metrics if name.startswith("val_")
            ]
            advice = f"They have {listing(names)}." if names else "Run with data.validation=0.2."
            if not names and catalog.is_single_node(group.settings["method.name"]):
                advice = "That method reports no validation score, so leave out --select."
            raise InputError(
                f"The runs of {group.settings['method.name']} have no {metric}. {advice}"
            )
        fixed = {
            k: v for k, v in group.settings.items() if k in _NEVER_TUNED or not _matches(k, tuned)
        }
        rivals[identity(fixed)].append(group)
    chosen = []
    for each in rivals.values():
        name, seeds = (
            each[0].settings["method.name"],
            set.intersection(*(set(g.runs) for g in each)),
        )
        if not seeds:
            raise InputError(
                f"The settings of {name} share no seed, so none can be called the best."
            )
        means = [group.scores(metric, sorted(seeds)).mean() for group in each]
        chosen.append(each[int(np.argmin(means) if is_better_low(metric) else np.argmax(means))])
    counts = listing((f"{_method_of(each[0])}: {len(each)}" for each in rivals.values()), 30)
    notes.append(f"Each row's setting had the best mean {metric}, out of this many: {counts}.")
    return chosen


def _method_of(group: Group) -> str:
    own = group.settings.get("method.factory", "").rpartition("@")[0].replace(".py:build", "")
    return own or group.settings["method.name"]


def _run_folders(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    entries = sorted(folder.iterdir())
    if (folder / "config.yaml").is_file() and (folder / "run.log").is_file():
        yield folder  # and a sweep may lie inside it, if both had the same `out`
        entries = [entry for entry in entries if entry.name != "personal"]  # a file per client
    for entry in entries:
        if (
            entry.is_dir()
            and not entry.name.startswith(".")
            and not folder.resolve().is_relative_to(entry.resolve())
        ):
            yield from _run_folders(entry)


def by_importance(settings: dict[str, Any]) -> list[tuple[str, Any]]:
    """The data first, so that rows which compare stand together."""
    first = ("data.*", "partition.*", "clients", "method.name")
    return sorted(
        settings.items(),
        key=lambda item: next(
            (n for n, p in enumerate(first) if _matches(item[0], [p])), len(first)
        ),
    )


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, identity(value))


def _matches(key: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def identity(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
