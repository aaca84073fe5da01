"""A node's audit log: every run that reached it, and everything that it sent."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedlab.support import journal

if TYPE_CHECKING:
    from flwr.app import Message

AUDIT = "audit.jsonl"
_LONGEST_VALUE = 100_000  # characters
_MOST_COUNTS = 200  # in an array of whole numbers whose values are logged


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
                if array.dtype.startswith("int") and math.prod(array.shape) <= _MOST_COUNTS:
                    about["value"] = array.numpy().tolist()
                yield {"name": f"{key}/{name}", **about}
            else:
                yield _item(f"{key}/{name}", value)


def _item(name: str, value: Any) -> dict[str, Any]:
    """Numbers and texts are kept as they were sent."""
    size = len(value.encode()) if isinstance(value, str) else 8
    return {"name": name, "bytes": size} | ({"value": value} if size <= _LONGEST_VALUE else {})
