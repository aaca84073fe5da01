"""The offline CLS: learned from labelled vectors if there are enough, and else by rules."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from centralized.cyberteam import flaws
from centralized.cyberteam.cues import weaknesses_in
from centralized.cyberteam.facts import Example
from centralized.cyberteam.modules.kinds import Choice
from centralized.cyberteam.prose import WORD, places_of
from centralized.cyberteam.severity import IMPACTS, METRICS, fields_in
from centralized.cyberteam.stix import CVE

LEAST_VECTORS, _PHRASES = 50, 3  # to learn from, and as evidence
_PURITY, _CHANCE = 0.9, 1e-4  # of a word that tells an impact


class Rules:
    """Answers by a metric's cues. It assumes the other metrics only if it can tell the impact."""

    tells_of_harm = staticmethod(flaws.tells_of_harm)

    def __call__(self, text: str, metric: str) -> Choice:
        if cue := flaws.cue_for(text, metric):
            return Choice(cue[0], tuple(cue[1]))
        if not flaws.has_known_impact(text):
            return Choice(None)
        weakness = next((spans for _, spans in weaknesses_in(text)), [])
        return Choice(flaws.by_rules(text, metric), tuple(weakness))


def vectoriser() -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, preprocessor=_without_ids)


def _without_ids(text: str) -> str:
    return CVE.sub("", text).lower()


def _telling_words(texts: Sequence[str], labels: Sequence[str]) -> set[str]:
    """Return the words whose texts nearly all have one label, more often than chance allows.

    Words with capitals are left out, because a product's name tells nothing about a new flaw.
    """
    from scipy.stats import binom

    pairs = Counter(
        (word, label) for text, label in zip(texts, labels) for word in _common_words(text)
    )
    counts, shares = Counter[str](), Counter(labels)
    for (word, _), count in pairs.items():
        counts[word] += count
    pure = [(w, label, n) for (w, label), n in pairs.items() if n > 2 and n >= _PURITY * counts[w]]
    chances = binom.sf(
        [n - 1 for *_, n in pure],
        [counts[word] for word, *_ in pure],
        [shares[label] / len(labels) for _, label, _ in pure],
    )
    return {word for (word, *_), chance in zip(pure, chances) if chance < _CHANCE}


def _common_words(text: str) -> set[str]:
    return {word for word in WORD.findall(text) if word.isalpha() and word.islower()}


class Learned:
    """A logistic regression for each metric. Its evidence is the phrases that weigh the most."""

    def __init__(self, examples: Sequence[Example]) -> None:
        from sklearn.linear_model import LogisticRegression

        words = vectoriser()
        x = words.fit_transform(each.text for each in examples)
        self._phrases = words.get_feature_names_out()
        self._read = lru_cache(maxsize=16)(lambda text: words.transform([text]))
        vectors: Any = [fields_in(each.label) for each in examples]
        texts, self._telling = [each.text for each in examples], set[str]()
        # Examples in another language or jargon have their own words for harm.
        if 2 * sum(map(flaws.tells_of_harm, texts)) < len(texts):
            for metric in IMPACTS:
                self._telling |= _telling_words(texts, [fields[metric] for fields in vectors])
        self._first: dict[str, str] = vectors[0]
        self._fits: dict[str, Any] = {}
        for metric in METRICS:
            # With one class there is nothing to learn, and only a cue gives another.
            if len(set(y := [fields[metric] for fields in vectors])) > 1:
                fit = LogisticRegression(C=10, max_iter=1000).fit(x, y)
                weights, offsets = fit.coef_, fit.intercept_
                if len(weights) == 1:
                    weights, offsets = np.vstack([-weights, weights]), np.append(-offsets, offsets)
                self._fits[metric] = fit.classes_.tolist(), weights, offsets

    def tells_of_harm(self, text: str) -> bool:
        return flaws.tells_of_harm(text) or bool(self._telling & _common_words(text))

    def __call__(self, text: str, metric: str) -> Choice:
        if metric in IMPACTS and not self.tells_of_harm(text):
            return Choice(None)
        if metric not in self._fits:
            cue = flaws.cue_for(text, metric)
            return Choice(cue[0], tuple(cue[1])) if cue else Choice(self._first[metric])
        (letters, weights, offsets), x = self._fits[metric], self._read(text)
        terms = weights[:, x.indices] * x.data
        best = int(np.argmax(terms.sum(1) + offsets))
        strongest = [n for n in np.argsort(-terms[best])[:_PHRASES] if terms[best, n] > 0]
        spans = (span for n in strongest for span in places_of(self._phrases[x.indices[n]], text))
        return Choice(letters[best], tuple(sorted(spans)))
