"""Runs, grouped by their settings."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from fedlab.runs.folder import RunFolder
from fedlab.runs.provenance import recorded_libraries
from fedlab.runs.result import Result, read_result
from fedlab.runs.settings import result_settings
from fedlab.support import stored_json
from fedlab.support.errors import InputError, listing
from fedlab.sweeps.reused import read_reused

TUNED = ("train.*", "method.*")
_SAME_RESULT = ("engine", "device", "eval.every")
_OF_SAMPLES = ("data.*", "partition.*", "clients", "deploy.*")
_AFTER_THE_SPLIT = ("data.pool", "data.image_size", "data.channels")


@dataclass(frozen=True)
class HeldOut:
    """Which samples a run is tested on."""

    digest: str  # of the samples themselves; empty if unknown
    split: str  # all that decides which rows are held out

    def has_samples_of(self, other: "HeldOut") -> bool:
        known = self.digest and other.digest
        return self.digest == other.digest if known else self.split == other.split


@dataclass(frozen=True)
class Group:
    """Runs that differ in `seed` alone."""

    settings: dict[str, Any]
    runs: dict[int, Result] = field(default_factory=dict)  # the completed ones, by seed
    held_out: dict[int, HeldOut] = field(default_factory=dict)
    failed: set[int] = field(default_factory=set)
    unfinished: set[int] = field(default_factory=set)

    def scores(self, metric: str, seeds: Iterable[int] | None = None) -> np.ndarray:
        return np.array(
            [self.runs[s].metrics[metric] for s in (self.runs if seeds is None else seeds)]
        )

    def has(self, metric: str) -> bool:
        return all(metric in run.metrics for run in self.runs.values())

    @property
    def first(self) -> Result:
        return next(iter(self.runs.values()))

    @property
    def samples(self) -> str:
        """Equal for two groups whose keys name the same data and the same clients."""
        return identity({k: v for k, v in self.settings.items() if matches(k, _OF_SAMPLES)})

    def distance(self, other: "Group") -> tuple[int, int]:
        """In how many conditions, such as faults or the model, and in how many tuned keys."""
        ours, theirs = self.settings, other.settings
        differing = [key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key)]
        tuned = sum(matches(key, TUNED) for key in differing)
        return len(differing) - tuned, tuned


@dataclass(frozen=True)
class _Found:
    folder: RunFolder
    summary: dict[str, Any]
    settings: dict[str, Any]
    seed: int
    held_out: HeldOut


def read_groups(folders: Sequence[Path], notes: list[str]) -> list[Group]:
    """Return the groups that have a completed run, and name the other runs in `notes`."""
    paths = {path.resolve(): path for folder in folders for path in _run_folders(folder)}
    found = [_read(RunFolder(path)) for path in paths.values()]
    _tell_apart_by_provenance(found)
    groups: dict[str, Group] = {}
    incomplete, repeats = list[str](), list[str]()
    for run in sorted(found, key=lambda run: _status(run.summary) != "completed"):
        group = groups.setdefault(identity(run.settings), Group(run.settings))
        status = _status(run.summary)
        if run.seed in group.runs:  # counted twice, it would narrow the interval
            repeats.append(run.folder.path.name)
        elif status == "completed":
            group.runs[run.seed], group.held_out[run.seed] = read_result(run.folder), run.held_out
        else:
            is_open = status in ("running", "interrupted", "no summary")
            (group.unfinished if is_open else group.failed).add(run.seed)
            incomplete.append(f"{run.folder.path.name} ({status})")
    if incomplete:
        notes.append(f"These runs did not complete, and have no score: {listing(incomplete)}.")
    if repeats:
        notes.append(
            f"These runs repeat another's settings and seed, and are left out: {listing(repeats)}."
        )
    if not any(group.runs for group in groups.values()):
        raise InputError(" ".join([f"There is no completed run in {listing(folders)}.", *notes]))
    return sorted(
        (group for group in groups.values() if group.runs),
        key=lambda group: [_order(v) for _, v in by_importance(group.settings)],
    )


def _status(summary: dict[str, Any]) -> str:
    if summary.get("status") == "completed" and "unscored_clients" in summary["metrics"]:
        return "some clients were not scored"
    return summary.get("status", "no summary")


def _read(folder: RunFolder) -> _Found:
    summary = folder.read_summary()
    settings = result_settings(folder.read_config(), summary.get("sources", {}))
    rules = settings["protocol"]
    if rules == 1 and (reused := read_reused(folder.path.parent).get(folder.path.name)):
        settings = reused.settings | {k: settings[k] for k in ("rounds",) if k in settings}
        summary = summary | {"provenance": reused.provenance, "test_set": reused.test_set}
        rules = settings["protocol"] if reused.same_split else 1
    seed, fixed = settings.pop("seed"), settings.get("partition.seed")
    keys = {
        k: v for k, v in settings.items() if matches(k, _OF_SAMPLES) and k not in _AFTER_THE_SPLIT
    }
    split = identity([rules, seed if fixed is None else fixed, keys, _nodes_data(folder.path)])
    settings = {key: value for key, value in settings.items() if key not in _SAME_RESULT}
    return _Found(folder, summary, settings, seed, HeldOut(summary.get("test_set", ""), split))


def _nodes_data(folder: Path) -> list[Any]:
    """Real nodes may have had other files in another run, which no key shows."""
    if not (path := folder / "nodes.json").exists():
        return []
    return stored_json.read(path, lambda nodes, **_: [each.get("fingerprint") for each in nodes])


def _tell_apart_by_provenance(found: list[_Found]) -> None:
    """Adds a library's version, or a model's size, to the settings wherever runs differ in it."""
    values: dict[tuple[str, str], list[tuple[_Found, str]]] = defaultdict(list)
    shapes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in found:
        for name, version in recorded_libraries(run.summary).items():
            values[f"version.{name}", ""].append((run, version))
        if layout := (provenance := run.summary.get("provenance", {})).get("layout"):
            model = identity({k: v for k, v in run.settings.items() if k.startswith("model.")})
            weights = sum(each["weights"] for each in run.summary["architectures"])
            values["model.weights", model].append((run, f"{weights}@{layout}"))
            # A table's inputs can differ from seed to seed, and its model with them.
            ends = identity([provenance["input_shape"], len(run.summary["classes"])])
            shapes[model, ends].add(layout)
    changed = {model for (model, _), layouts in shapes.items() if len(layouts) > 1}
    for (key, model), pairs in values.items():
        if model in changed if model else len({value for _, value in pairs}) > 1:
            for run, value in pairs:
                run.settings[key] = value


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
            (n for n, p in enumerate(first) if matches(item[0], [p])), len(first)
        ),
    )


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, identity(value))


def matches(key: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def identity(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
