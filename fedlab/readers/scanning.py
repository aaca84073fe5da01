"""One pass over samples that are read on demand, which keeps a few numbers of each.

The split finds copies among those numbers, a resume recognises the data by them, and every sample
is checked before a round begins.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.core.bit_streams import BitStream
from fedlab.readers import hashing
from fedlab.readers.dataset import Indices, Samples
from fedlab.readers.targets import MOST_KEPT, TargetFacts
from fedlab.support.errors import InputError

_SKETCH = 32  # numbers
_CHUNK, _MOST_IN_A_CHUNK = 1 << 21, 1024  # numbers, and samples, read at a time
_THREADS = 4


def scanned(samples: Samples, ignored: int) -> Samples:
    """Return the samples with their sketches, and with whatever targets the reader holds."""
    reader, items = samples.reader, samples.item
    assert reader is not None
    assert items is not None

    def scan(chunk: Indices) -> tuple[TargetFacts | None, dict[str, NDArray[Any]]]:
        x, y = reader.survey(chunk)
        rows = x.reshape(len(x), -1)
        ends = np.stack([rows.min(1), rows.max(1)], 1).astype(np.float64)
        for what, values in (("input", ends), ("target", y)):
            if values is not None and not (finite := np.isfinite(values)).all():
                place = reader.place(chunk[np.argwhere(~finite)[0, 0]])
                raise InputError(f"{place}: its {what} holds NaN or infinity.")
        kept: dict[str, NDArray[Any]] = {
            "x": _sketch(rows),
            "content": hashing.of_rows(rows),
            "ends": ends,
        }
        if y is None:
            return None, kept
        # Of a large target, a checksum that a float32 can hold.
        kept["values"] = y if y[0].size <= MOST_KEPT else hashing.of_rows(y) >> np.uint64(40)
        return TargetFacts.of(y, x, ignored, lambda row: reader.place(chunk[row])), kept

    size = min(_MOST_IN_A_CHUNK, max(1, _CHUNK // math.prod(reader.shape)))
    chunks = np.split(items, range(size, len(items), size))
    pool = ThreadPoolExecutor(_THREADS)
    try:
        facts, parts = zip(*(map if reader.is_exclusive else pool.map)(scan, chunks))
    finally:
        pool.shutdown(cancel_futures=True)
    found: dict[str, Any] = {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
    if not reader.is_repeatable:  # then no sample can be recognised, or taken for another's copy
        rng = np.random.default_rng(hashing.of_texts([reader.place(0)]))
        found |= {"x": rng.standard_normal(found["x"].shape, np.float32), "content": None}
    if facts[0]:
        is_large = found["values"].dtype == np.uint64
        found |= {"facts": reduce(add, facts), "reads_targets": is_large or reader.draws}
    return replace(samples, **found)


def _sketch(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Add up each row's numbers with random signs into a few sums, which keeps distances."""
    if (width := rows.shape[1]) <= 2 * _SKETCH:
        return rows.astype(np.float32)
    signed = np.zeros((len(rows), width + -width % _SKETCH), np.float32)
    np.multiply(rows, _signs(width), out=signed[:, :width], casting="unsafe")
    return signed.reshape(len(rows), -1, _SKETCH).sum(1)


@cache
def _signs(count: int) -> NDArray[np.float32]:
    return 2 * (BitStream.of(0).child("sketch").bits(count)[0] % np.uint64(2)).astype("f4") - 1
