"""Finds the rows of a table of texts that are copies: equal in their words, or almost so."""

import re
from collections.abc import Sequence

import numpy as np

from fedlab.data.splitting.near_copies import MOST_SAMPLES, connected
from fedlab.data.splitting.text import runs_of
from fedlab.readers import hashing
from fedlab.readers.dataset import Hashes, Indices

_RUN = 4  # words
_TEMPLATE = 10  # a run that more rows have is part of a template, and says nothing
_SHARED = 0.8  # of the other runs of each of two rows
_MOST_WORDS = 10_000_000


def wording_of(texts: Sequence[str]) -> Hashes:
    """Hash each text, whatever its letter case, spacing and punctuation."""
    return hashing.of_texts(" ".join(_words(text)) or text for text in texts)


def find_text_copies(inputs: Sequence[str], answers: Sequence[str] | None, near: bool) -> Indices:
    """Return, for each row, the position of the first of its copies.

    `answers` is None if the rows have labels. An input that very many rows have, such as
    "No findings" or "Write a poem", makes no copies unless their answers are equal too.
    """
    own = np.arange(len(inputs))
    wholes = inputs if answers is None else [f"{a}\n{b}" for a, b in zip(inputs, answers)]
    first, counts = _firsts(wording_of(inputs))
    is_usual = counts >= max(20, len(own) / 20, 20 * np.median(counts[first == own]))
    links = [(own, np.where(is_usual, own, first))]
    if answers is not None:
        links.append((own, _firsts(wording_of(wholes))[0]))
    if near and len(rows := own[(first == own) | is_usual]) <= MOST_SAMPLES:
        one, other = _almost_equal([wholes[row] for row in rows])
        links.append((rows[one], rows[other]))
    one, other = np.concatenate(links, axis=1)
    return connected(one, other, len(own))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _firsts(hashes: Hashes) -> tuple[Indices, Indices]:
    _, first, places, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    return first[places], counts[places]


def _almost_equal(texts: Sequence[str]) -> tuple[Indices, Indices]:
    from scipy.sparse import csr_array

    words = [_words(text) for text in texts]
    if sum(lengths := list(map(len, words))) > _MOST_WORDS:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    hashes = hashing.of_texts(word for each in words for word in each)
    runs = [np.unique(runs_of(each, _RUN)) for each in np.split(hashes, np.cumsum(lengths)[:-1])]
    rows = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    _, places, counts = np.unique(np.concatenate(runs), return_inverse=True, return_counts=True)
    telling = counts[places] <= _TEMPLATE
    rows, places = rows[telling], places[telling]
    has = csr_array((np.ones(len(rows), np.int32), (rows, places)), (len(runs), len(counts)))
    shared, sizes = (has @ has.T).tocoo(), np.bincount(rows, minlength=len(runs))
    are_copies = shared.data >= _SHARED * np.maximum(sizes[shared.row], sizes[shared.col])
    return shared.row[are_copies], shared.col[are_copies]
