"""Repairs a little damage to stored bytes, as RAID 4 does.

The bytes are cut into 16 stripes, and their parity is the XOR of the stripes. It can stand in for
any one stripe, and the CRC-32 of the whole says which.
"""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
_STRIPES = 16
_HEADER = struct.Struct("<QI")  # a file's length and CRC-32


def parity_width(width: int) -> int:
    return -(-width // _STRIPES)


def parity_of(rows: Bytes) -> Bytes:
    """Return the parity of each row, along the last axis."""
    step = parity_width(rows.shape[-1])
    parity = rows[..., :step].copy()
    for start in range(step, rows.shape[-1], step):
        stripe = rows[..., start : start + step]
        parity[..., : stripe.shape[-1]] ^= stripe
    return parity


def repair(row: Bytes, parity: Bytes, checksum: int) -> bool:
    """Restore `row` in place to the bytes that have this checksum, and say whether that worked."""
    error = parity_of(row) ^ parity
    for start in range(0, len(row), len(error)):
        stripe = row[start : start + len(error)]
        stripe ^= error[: len(stripe)]
        if zlib.crc32(row.data) == checksum:
            return True
        stripe ^= error[: len(stripe)]
    return False


def file_parity(*pieces: bytes | memoryview) -> bytes:
    """Return the parity of a file that is these pieces, one after another."""
    length, checksum, at = sum(map(len, pieces)), 0, 0
    parity = np.zeros(step := parity_width(length), np.uint8)
    for piece in pieces:
        rest, checksum = np.frombuffer(piece, np.uint8), zlib.crc32(piece, checksum)
        while len(rest):
            stripe, rest = rest[: step - at], rest[step - at :]
            parity[at : at + len(stripe)] ^= stripe
            at = (at + len(stripe)) % step
    return _HEADER.pack(length, checksum) + parity.tobytes()


def repaired_file(content: bytes, parity: bytes) -> bytes | None:
    """Return the content from which `file_parity` was made, or None if too much is lost."""
    if len(parity) <= _HEADER.size:
        return None
    length, checksum = _HEADER.unpack_from(parity)
    if parity_width(length) != len(parity) - _HEADER.size:
        return None
    row = np.frombuffer(content[:length].ljust(length, b"\0"), np.uint8).copy()
    stripe = np.frombuffer(parity, np.uint8, offset=_HEADER.size)
    return row.tobytes() if repair(row, stripe, checksum) else None
