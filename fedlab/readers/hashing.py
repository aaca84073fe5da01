"""Hashes of samples and of names, which are the same on every machine."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.core.bit_streams import BitStream
from fedlab.readers.dataset import Hashes

_BLOCK = 1 << 18  # numbers hashed at a time


def of_rows(x: NDArray[Any], start: int = 0, stop: int | None = None) -> Hashes:
    """Hash each sample's numbers from `start` to `stop`, to the precision of float32.

    The hashes of the parts of a sample add up to that of the whole.
    """
    rows = x.reshape(len(x), -1)
    factors = (BitStream.of(0).bits(rows.shape[1])[0] | np.uint64(1))[start:stop]
    blocks = np.array_split(rows[:, start:stop], 1 + len(rows) * len(factors) // _BLOCK)
    return np.concatenate([_bits(block).astype(np.uint64) @ factors for block in blocks])


def of_numbers(values: NDArray[np.float64]) -> Hashes:
    """A missing number has the hash 0."""
    return np.where(np.isnan(values), 0, _bits(values).astype(np.uint64) + np.uint64(1))


def of_texts(texts: Iterable[str]) -> Hashes:
    """An empty text has the hash 0."""
    texts = list(texts)
    known = {text: _of_text(text) for text in set(texts)} | {"": 0}
    return np.array([known[text] for text in texts], np.uint64)


def of_named(name: str, cells: Hashes) -> Hashes:
    """Hash a column's cells together with its name. A missing cell stays 0."""
    return np.where(cells == 0, cells, BitStream(cells).child(name).keys)


def _of_text(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def _bits(values: NDArray[Any]) -> NDArray[np.uint32]:
    with np.errstate(over="ignore"):
        bits = (values.astype(np.float32) + np.float32(0)).view(np.uint32)  # -0 becomes 0
    return bits ^ (bits >> np.uint32(16))  # round numbers end in zeros, which products would keep
