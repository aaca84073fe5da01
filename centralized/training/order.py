"""Which rows each step takes. It follows from the seed alone, so a resume needs no state."""

from collections.abc import Iterator
from itertools import count, islice

from fedlab.core.randomness import Stream


def batches_of(rows: int, size: int, seed: int) -> Iterator[list[int]]:
    """Without end. Every row comes once before any comes again, and every batch is full."""
    stream = Stream.of(seed).child("order")
    passes = (stream.child(epoch).generator().permutation(rows).tolist() for epoch in count())
    indices = (index for order in passes for index in order)
    while True:
        yield list(islice(indices, size))
