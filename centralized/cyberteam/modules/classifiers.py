"""The offline CLS: learned from labelled vectors if there are enough, and else by rules."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.cues import fix_of, pattern, weaknesses_in
from centralized.cyberteam.knowledge import Example
from centralized.cyberteam.modules.kinds import Choice
from centralized.cyberteam.prose import affirmed, places_of
from centralized.cyberteam.severity import METRICS, fields_in
from centralized.cyberteam.stix import CVE

_WORST_CASE = "AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"  # what is assumed where nothing is said
LEAST_VECTORS, _PHRASES = 50, 3  # to learn from, and as evidence


def by_rules(text: str, metric: str) -> Choice:
    for letter, cue in bundled("behaviours")["metrics"][metric]:
        if spans := affirmed(pattern(cue), text):
            return Choice(letter, tuple(spans))
    id, spans = next(iter(weaknesses_in(text)), (None, []))
    usual = fields_in(fix_of(id)["vector"] if id else _WORST_CASE)
    assert usual is not None
    return Choice(usual[metric], tuple(spans))


def vectoriser() -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, preprocessor=_without_ids)


def _without_ids(text: str) -> str:
    return CVE.sub("", text).lower()


class Learned:
    """A logistic regression for each metric. Its evidence is the phrases that weigh the most."""

    def __init__(self, examples: Sequence[Example]) -> None:
        from sklearn.linear_model import LogisticRegression

        words = vectoriser()
        x = words.fit_transform(each.text for each in examples)
        self._phrases = words.get_feature_names_out()
        self._read = lru_cache(maxsize=16)(lambda text: words.transform([text]))
        vectors: Any = [fields_in(each.label) for each in examples]
        self._fits: dict[str, Any] = {}
        for metric in METRICS:
            # With one class there is nothing to learn, and the rules decide.
            if len(set(y := [fields[metric] for fields in vectors])) > 1:
                fit = LogisticRegression(C=10, max_iter=1000).fit(x, y)
                weights, offsets = fit.coef_, fit.intercept_
                if len(weights) == 1:
                    weights, offsets = np.vstack([-weights, weights]), np.append(-offsets, offsets)
                self._fits[metric] = fit.classes_.tolist(), weights, offsets

    def __call__(self, text: str, metric: str) -> Choice:
        if metric not in self._fits:
            return by_rules(text, metric)
        (letters, weights, offsets), x = self._fits[metric], self._read(text)
        terms = weights[:, x.indices] * x.data
        best = int(np.argmax(terms.sum(1) + offsets))
        strongest = [n for n in np.argsort(-terms[best])[:_PHRASES] if terms[best, n] > 0]
        spans = (span for n in strongest for span in places_of(self._phrases[x.indices[n]], text))
        return Choice(letters[best], tuple(sorted(spans)))
