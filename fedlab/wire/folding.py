"""A small message's records as one. Flower moves each array by two HTTP requests on each of four
hops, which for a small model takes longer than training it.
"""

import io
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from fedlab.wire.spool import LARGE

FOLDED = "folded"
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (ArrayRecord, ConfigRecord, MetricRecord)}


def fold(content: RecordDict) -> RecordDict:
    if sum(record.count_bytes() for record in content.array_records.values()) > LARGE:
        return content
    entries = {
        f"{type(record).__name__} {key} {name}": value.data if isinstance(value, Array) else value
        for key, record in content.items()
        for name, value in record.items()
    }
    return RecordDict({FOLDED: ConfigRecord(entries)})


def unfold(content: RecordDict) -> RecordDict:
    if FOLDED not in content:
        return content
    records: Any = RecordDict()
    entries: Any = content[FOLDED]
    for entry, value in entries.items():
        kind, key, name = entry.split(" ", 2)
        if _KINDS[kind] is ArrayRecord:
            value = Array(np.load(io.BytesIO(value), allow_pickle=False))
        records.setdefault(key, _KINDS[kind]())[name] = value
    return records
