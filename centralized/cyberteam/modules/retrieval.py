"""The offline RAG and SIM: cosines of TF-IDF."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from centralized.cyberteam.facts import Example
from centralized.cyberteam.modules.kinds import Hit
from centralized.cyberteam.prose import WORD

_NEIGHBOURS = 10
_ENDINGS = ("ations", "ation", "ions", "ing", "ion", "ed", "es", "s", "e")


def stems(text: str) -> list[str]:
    stop = _stop_words()
    return [_stem(word) for word in WORD.findall(text.casefold()) if word[1:] and word not in stop]


@cache
def _stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS - {"system", "name", "call", "empty", "move"}


def _stem(word: str) -> str:
    """Strip a word's ending, so that encrypt, encrypts, encrypted and encryption match."""
    if word.endswith("ss"):
        return word
    return next(
        (word[: -len(e)] for e in _ENDINGS if word.endswith(e) and word[len(e) + 2 :]), word
    )


class Index:
    """A TF-IDF index of documents. Several documents may share an id.

    Unknown words still count in a query's length, so that an off-topic text is near to nothing.
    """

    def __init__(self, documents: Sequence[Example]) -> None:
        self._ids = [each.label for each in documents]
        counts = [Counter(stems(each.text)) for each in documents]
        holding = Counter(stem for own in counts for stem in own)
        self._rarest = 1 + math.log(1 + len(documents))
        self._rarity = {stem: self._rarest - math.log(1 + n) for stem, n in holding.items()}
        postings: dict[str, list[tuple[int, float]]] = {}
        for row, own in enumerate(counts):
            for stem, weight in self._weights(own).items():
                postings.setdefault(stem, []).append((row, weight))
        self._postings = {stem: tuple(map(np.array, zip(*own))) for stem, own in postings.items()}

    def cosines(self, query: str) -> Any:
        found = np.zeros(len(self._ids))
        for stem, weight in self._weights(Counter(stems(query))).items():
            if stem in self._postings:
                rows, weights = self._postings[stem]
                found[rows] += weight * weights
        return found

    def search(
        self, query: str, k: int, neighbours: int = _NEIGHBOURS, confidence: float = 0
    ) -> list[Hit]:
        """The nearest documents vote with their squared cosines. A score is an id's best cosine.

        An id is left out if its score times its share of the votes is below `confidence`.
        """
        cosines, votes, best = self.cosines(query), Counter[str](), dict[str, float]()
        rows = np.flatnonzero(cosines)
        for row in rows[np.argsort(-cosines[rows], kind="stable")[:neighbours]]:
            votes[self._ids[row]] += cosines[row] ** 2
            best.setdefault(self._ids[row], float(cosines[row]))
        least = confidence * votes.total()
        return [Hit(id, best[id]) for id, own in votes.most_common(k) if best[id] * own >= least]

    def _weights(self, counts: Counter[str]) -> dict[str, float]:
        raw = {s: (1 + math.log(n)) * self._rarity.get(s, self._rarest) for s, n in counts.items()}
        length = math.hypot(*raw.values())
        return {stem: weight / length for stem, weight in raw.items()}


def similarities(query: str, candidates: Sequence[str]) -> list[float]:
    return Index([Example(text, "") for text in candidates]).cosines(query).tolist()
