"""A node's audit log: every run that reached it, and everything that it sent."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedlab.deploy.guard.content import shown
from fedlab.support import journal, units
from fedlab.support.errors import InputError

if TYPE_CHECKING:
    from flwr.app import Message

AUDIT = "audit.jsonl"
_LONGEST_VALUE = 100_000  # characters


def record_reply(site: Path, about: dict[str, Any], reply: "Message") -> None:
    sent = list(_items(reply)) if reply.has_content() else [_item("error", reply.error.reason)]
    journal.append(site / AUDIT, about | {"sent": sent})


def record_decision(site: Path, decision: str, digest: str) -> None:
    journal.append(site / AUDIT, {"owner": decision, "digest": digest})


def _items(reply: "Message") -> Iterator[dict[str, Any]]:
    for key, record in reply.content.items():
        for name, value in record.items():
            if key in reply.content.array_records:
                array: Any = value
                about = {"shape": list(array.shape), "dtype": array.dtype, "bytes": len(array.data)}
                yield {"name": f"{key}/{name}", **about}
            else:
                yield _item(f"{key}/{name}", value)


def _item(name: str, value: Any) -> dict[str, Any]:
    """Numbers and texts are kept as they were sent."""
    size = len(value.encode()) if isinstance(value, str) else 8
    return {"name": name, "bytes": size} | ({"value": value} if size <= _LONGEST_VALUE else {})


def runs_in(site: Path) -> dict[str, list[dict[str, Any]]]:
    runs: dict[str, list[dict[str, Any]]] = {}
    try:
        for entry in (each for each in journal.read(site / AUDIT) if "run" in each):
            runs.setdefault(entry["run"], []).append(entry)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{site / AUDIT} is damaged: {error}") from None
    return runs


def overview(site: Path) -> list[str]:
    lines = []
    for run, entries in runs_in(site).items():
        described = [each["settings"].get("method") for each in entries if "settings" in each]
        method = described[-1].get("name") if described and isinstance(described[-1], dict) else "?"
        size = sum(item["bytes"] for each in entries for item in each["sent"])
        trained = len({e["round"] for e in entries if e["asked"] == "train" and not _error_in(e)})
        amounts = f"{units.counted(trained, 'round')}, {units.size(size)} sent"
        line = f"{run}  {entries[0]['time']}  {method}, {amounts}"
        lines.append(shown(line + "".join(f". Last: {error}" for error in _error_in(entries[-1]))))
    return lines


def report(site: Path, given: str | None) -> str:
    """Return a line for each run, or for one run a line for all that was sent."""
    if given is None:
        return "\n".join(overview(site)) or "No run has reached this node."
    found = [entries for run, entries in runs_in(site).items() if run.startswith(given)]
    if len(found) != 1:
        raise InputError(
            f"{len(found) or 'No'} runs in {site / AUDIT} have a name that begins {given}."
        )
    lines = []
    for entry in found[0]:
        lines.append(f"{entry['time']}  round {entry['round'] or 0}, {entry['asked']}")
        for item in entry["sent"]:
            what = f"{item['dtype']} {item['shape']}" if "shape" in item else item.get("value", "")
            is_cut = item["name"].startswith("secure/") and len(what) > 60  # keys and shares
            text = f"{what[:60]}..." if is_cut else what
            lines.append(shown(f"    {item['name']}  {units.size(item['bytes'])}  {text}"))
    return "\n".join(lines)


def _error_in(entry: dict[str, Any]) -> list[str]:
    return [item.get("value", "") for item in entry["sent"] if item["name"] == "error"]
