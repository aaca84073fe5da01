"""Splitting text by document or block, so that no held-out passage has been trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fedlab.core.bit_streams import Bits
from fedlab.core.randomness import Stream
from fedlab.data.splitting import holding
from fedlab.data.splitting.holding import Marks
from fedlab.readers import hashing
from fedlab.readers.dataset import Indices

RUN = 32  # tokens in a row that count as a repeated passage
_BLOCKS = 40  # a document is cut up if it is more than one of this many parts of the text


def split_text(
    documents: list[Indices], gate: float, test: float, rng: Generator, seed: int | None = None
) -> dict[str, Indices]:
    """Each document is [sequences, length]. Returns the sequences of each split, in order.

    A passage that the text repeats is used once, and no sequence is in two splits. With a `seed`,
    a document that stays whole goes by its content, so to the same side on every node.
    """
    sequences = np.concatenate(documents)
    sources = np.repeat(np.arange(len(documents)), [len(each) for each in documents])
    is_new = ~seen_before(sequences)
    sequences, sources = sequences[is_new], sources[is_new]
    if not len(sequences):
        return dict.fromkeys(("train", "gate", "test"), sequences)
    place, size = np.arange(len(sources)) - np.searchsorted(sources, sources), len(sources)
    blocks = np.cumsum(place % (most := -(-size // _BLOCKS)) == 0)
    lots, is_cut = rng.random(size), np.ones(size, bool)
    if seed is not None:
        contents = hashing.of_texts(each.tobytes().hex() for each in documents)[sources]
        is_cut = np.bincount(sources)[sources] > most
        own = Stream.of(seed, clients=contents).child("text").keys / 2.0**64
        lots = np.where(is_cut, lots, own)
    tested, held = lots < test, lots < test + gate
    if is_cut.any():
        cut = np.zeros(is_cut.sum(), np.int64), blocks[is_cut], lots[is_cut]
        tested[is_cut] = holding.by_share(*cut, test)
        held[is_cut] = tested[is_cut] | holding.by_share(*cut, test + gate)
    splits = {"train": sequences[~held]}
    for name, chosen in (("gate", held & ~tested), ("test", tested)):
        earlier = [each.ravel() for each in splits.values()]
        splits[name] = sequences[chosen][~repeats(earlier, sequences[chosen])]
    return _distinct(splits)


def repeats(train: Sequence[NDArray[Any]], held: NDArray[Any]) -> Marks:
    """Mark the sequences of `held` that share a run of tokens with one of the texts in `train`.

    Give `held` as [sequences, length] in the order of its text. A run may then span several
    sequences, so that it is found however short they are.
    """
    known = np.concatenate([np.empty(0, np.uint64), *(runs_of(text, RUN) for text in train)])
    return has_run_among(known, held, RUN)


def has_run_among(known: Bits, held: NDArray[Any], run: int) -> Marks:
    """As `repeats`, given the hashes of the known runs."""
    asked = np.unique(own := runs_of(held.ravel(), run))  # the smaller side is the one to sort
    found = known[asked[np.searchsorted(asked[:-1], known)] == known] if len(asked) else asked
    return _covered(np.isin(own, found), held.shape, run).sum(1) > 0


def seen_before(sequences: Indices) -> Marks:
    """Mark the sequences of which every token lies in a run that came earlier."""
    runs = runs_of(sequences.ravel(), RUN)
    again = np.ones(len(runs), bool)
    again[np.unique(runs, return_index=True)[1]] = False
    return _covered(again, sequences.shape, RUN).sum(1) == sequences.shape[1]


def runs_of(tokens: NDArray[Any], run: int) -> Bits:
    """Return a hash of the run that starts at each token."""
    if len(tokens) < run:
        return np.empty(0, np.uint64)
    windows = np.lib.stride_tricks.sliding_window_view(np.asarray(tokens).astype(np.uint64), run)
    return windows @ Stream.of(0).bits(run)[0]


def _covered(starts: Marks, shape: tuple[int, ...], run: int) -> Marks:
    """Mark the tokens of the runs that start at the marked places."""
    if not len(starts):
        return np.zeros(shape, bool)
    return (np.convolve(starts.astype(np.float32), np.ones(run, np.float32)) > 0).reshape(shape)


def _distinct(splits: dict[str, Indices]) -> dict[str, Indices]:
    """Keep the first of equal sequences."""
    whole = np.concatenate(list(splits.values()))
    is_first = np.isin(np.arange(len(whole)), np.unique(whole, axis=0, return_index=True)[1])
    parts = np.split(is_first, np.cumsum([len(each) for each in splits.values()]))
    return {name: each[keep] for (name, each), keep in zip(splits.items(), parts)}
