"""A node's audit log, in words for its owner."""

import json
import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from fedlab.config.overrides import flatten
from fedlab.deploy.guard.approvals import SHORT
from fedlab.deploy.guard.audit import AUDIT
from fedlab.deploy.guard.content import shown
from fedlab.support import journal, units
from fedlab.support.errors import InputError

Entry = dict[str, Any]
_PROTECTIONS = ("aggregator=secure", "privacy=records", "privacy=dp")
_SHOWN = ("round", "asked", "sent", "masked")
_KEY_DIGITS, _WIDTH = 60, 100


def overview(site: Path) -> list[str]:
    """Return a line for each run, and for each of the owner's decisions."""
    runs, decisions = _read(site)
    lines = [f"{e['time']}  You {e['owner']} {e['digest'][:SHORT]}." for e in decisions]
    for run, entries in runs.items():
        keys = _keys(entries)
        chosen = {f"{key.removesuffix('.name')}={value}" for key, value in keys.items()}
        size = sum(item["bytes"] for each in entries for item in each["sent"])
        trained = len({e["round"] for e in entries if e["asked"] == "train" and not _error_in(e)})
        parts = [str(keys.get("method.name", "?")), *(p for p in _PROTECTIONS if p in chosen)]
        parts += sorted({f"content {e['digest'][:SHORT]}" for e in entries if "digest" in e})
        parts += [units.counted(trained, "round"), f"{units.size(size)} sent"]
        last = "".join(f". Last: {error}" for error in _error_in(entries[-1]))
        lines.append(f"{entries[0]['time']}  {run}  {', '.join(parts)}{last}")
    return sorted(map(shown, lines), key=lambda line: line.partition(" ")[0])


def report(site: Path, given: str | None) -> str:
    """Return the overview, or all that was sent in the run whose name or number begins so."""
    if given is None:
        return "\n".join(overview(site)) or "No run has reached this node."
    found = [
        entries
        for run, entries in _read(site)[0].items()
        if any(name.startswith(given) for name in (run, *(e.get("flower", "") for e in entries)))
    ]
    if len(found) != 1:
        raise InputError(
            f"{len(found) or 'No'} runs in {site / AUDIT} have a name that begins {given}."
        )
    keys = " ".join(f"{key}={value}" for key, value in _keys(found[0]).items())
    lines = textwrap.wrap(f"Keys: {keys}", _WIDTH, subsequent_indent="    ")
    for _, same in groupby(found[0], lambda e: [e.get(key) for key in _SHOWN]):
        entry, *more = same
        times = f", {len(more) + 1} times" * bool(more)
        lines.append(f"{entry['time']}  round {entry['round'] or 0}, {entry['asked']}{times}")
        for item in entry["sent"]:
            lines.append(f"    {item['name']}  {units.size(item['bytes'])}  {_content(item)}")
            if item["name"] == "description/json" and "value" in item:
                lines += [f"        {line}" for line in _described(json.loads(item["value"]))]
        lines += [f"        masked: {n} {shape}" for n, shape in entry.get("masked", {}).items()]
    return "\n".join(map(shown, lines))


def _read(site: Path) -> tuple[dict[str, list[Entry]], list[Entry]]:
    runs, decisions = dict[str, list[Entry]](), list[Entry]()
    try:
        for entry in journal.read(site / AUDIT):
            (runs.setdefault(entry["run"], []) if "run" in entry else decisions).append(entry)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{site / AUDIT} is damaged: {error}") from None
    return runs, decisions


def _keys(entries: list[Entry]) -> dict[str, Any]:
    settings: Entry = next((each["settings"] for each in entries[::-1] if "settings" in each), {})
    return {key: value for key, value in flatten(settings) if value not in (None, [])}


def _content(item: Entry) -> str:
    if "shape" in item:
        return f"{item['dtype']} {item['shape']}" + f" = {item.get('value')}" * ("value" in item)
    if item["name"] == "description/json":
        return ""
    text = str(item.get("value", ""))
    is_cut = item["name"].startswith("secure/") and len(text) > _KEY_DIGITS  # keys and shares
    return f"{text[:_KEY_DIGITS]}..." if is_cut else text


def _described(told: Entry) -> Iterator[str]:
    """Yield the parts of a node's description that rest on its data."""
    yield "Rows: " + ", ".join(f"{count} {split}" for split, count in told["sizes"].items())
    yield f"Test rows for each patient, roughly: {told['group_size']}"
    yield f"A hash of the data: {told['fingerprint']}"
    if told["is_public"]:
        yield "The classes and the columns are as the run's public schema has them."
    elif told["classes"]:
        yield f"Classes: {', '.join(told['classes'])}"
    if not (profile := told["profile"]):
        yield f"A sample's shape: {told['input_shape']}, with values within {told['value_range']}"
    elif not told["is_public"]:
        labels = filter(None, (profile["target"], *profile["targets"]))
        for column in (*profile["features"], *({"name": "label", "moments": m} for m in labels)):
            yield f"Column {column['name']}: {_column(column)}"
    yield from (f"Note: {note}" for note in told["notes"])


def _column(column: Entry) -> str:
    moments, parts = column["moments"], []
    if count := moments["count"]:
        deviation = (moments["squares"] / count) ** 0.5
        parts.append(
            f"{count} values with mean {moments['mean']:.4g} and deviation {deviation:.4g}"
        )
    if column.get("categories"):
        parts.append(f"the categories {', '.join(column['categories'])}")
    parts += ["it has outliers"] * moments["has_outliers"]
    parts += ["it has empty cells"] * column.get("has_gaps", False)
    return "; ".join(parts) or "its name alone"


def _error_in(entry: Entry) -> list[str]:
    return [item.get("value", "") for item in entry["sent"] if item["name"] == "error"]
