"""Finds the texts that copy one another, whole or in most of their words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+")  # Chinese and Japanese have no spaces
_RUN = 8  # words
_TEMPLATE_TEXTS, _TEMPLATE_SHARE = 10, 0.1


def originals(texts: Sequence[str]) -> NDArray[np.int64]:
    """Return for each text the index of the text that it copies, or its own.

    Case, spacing and punctuation do not count. A text also copies a longer one that holds over half
    of its runs of eight words. A run that is in many of the texts is a template, and is ignored.
    """
    words = [
        tuple(_WORD.findall(unicodedata.normalize("NFKC", text).casefold())) or (text,)
        for text in texts
    ]
    firsts: dict[tuple[str, ...], int] = {}
    for index, own in enumerate(words):
        firsts.setdefault(own, index)
    spread = Counter(run for own in firsts for run in set(_runs(own)))
    most = max(_TEMPLATE_TEXTS, _TEMPLATE_SHARE * len(firsts))
    owners: dict[int, int] = {}
    for own in sorted(firsts, key=len, reverse=True):
        runs = [run for run in _runs(own) if spread[run] <= most]
        sources = Counter(owners[run] for run in runs if run in owners)
        if sources.total() > len(runs) / 2:
            firsts[own] = sources.most_common(1)[0][0]
        else:
            owners |= {run: firsts[own] for run in runs if run not in owners}
    return np.array([firsts[own] for own in words], np.int64)


def once_each(*columns: NDArray[np.generic]) -> NDArray[np.intp]:
    """Return the index of the first of each set of equal rows, in order."""
    return np.sort(np.unique(np.stack(columns), return_index=True, axis=1)[1])


def _runs(words: tuple[str, ...]) -> list[int]:
    return [hash(words[at : at + _RUN]) for at in range(len(words) - _RUN + 1)]
