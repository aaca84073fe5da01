"""The modules without a model. Each method is a module, under its name in lower case."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np

from centralized.cyberteam.cues import Topic
from centralized.cyberteam.facts import Entry, Example
from centralized.cyberteam.findings import Mention, Span
from centralized.cyberteam.indicators import indicators_in
from centralized.cyberteam.knowledge import KnowledgeBase
from centralized.cyberteam.modules import entities
from centralized.cyberteam.modules.classifiers import LEAST_VECTORS, Learned, Rules
from centralized.cyberteam.modules.kinds import Choice, Hit
from centralized.cyberteam.modules.retrieval import Index, similarities
from centralized.cyberteam.names import CLASSES, Names
from centralized.cyberteam.overlaps import of_mentions
from centralized.cyberteam.prose import sentences
from centralized.cyberteam.severity import score_of, vector_of
from centralized.cyberteam.times import times_in

PATTERNS: dict[str, Callable[[str], list[Mention]]] = {
    "indicator": indicators_in,
    "time": times_in,
    "count": entities.counts,
}
CONFIDENCE = 0.3  # the least of an inferred technique
_PASSAGES = 8  # in a summary
_PLATFORMS = {"Windows", "Linux", "Android", "Python", "Java", "JavaScript", "PowerShell", "PHP"}


class Offline:
    def __init__(self, knowledge: KnowledgeBase, confidence: float = CONFIDENCE) -> None:
        self._confidence = confidence
        self.knowledge, self.names = knowledge, Names(knowledge)
        self._indices: dict[str, Index] = {}
        self._entities = lru_cache(maxsize=64)(self._find)

    def ner(self, text: str, kind: str) -> list[Mention]:
        return list(self._entities(text, kind))

    def rex(self, text: str, kind: str) -> list[Mention]:
        return PATTERNS[kind](text)

    def spa(self, text: str, topic: Topic) -> list[Span]:
        return [sentence for sentence in sentences(text) if topic.shown_in(text, sentence)]

    def sum(self, passages: Sequence[str], goal: str) -> str:
        """Summarise by the passages nearest to the goal and to each other, in their order."""
        if len(passages) > _PASSAGES:
            index = Index([Example(text, "") for text in passages])
            weights = index.cosines(goal) + index.cosines(" ".join(passages))
            passages = [
                passages[n] for n in sorted(np.argsort(-weights, kind="stable")[:_PASSAGES])
            ]
        return " ".join(passages)

    def cls(self, text: str, metric: str, context: str) -> Choice:
        return self.classifier(text, metric)

    def math(self, fields: Mapping[str, str]) -> float | None:
        return score_of(vector_of(fields))

    def map(self, name: str, kind: str) -> list[Entry]:
        return self.knowledge.find(name, kind)

    def sim(self, query: str, candidates: Sequence[str]) -> list[float]:
        return similarities(query, candidates)

    def rag(self, query: str, kind: str, k: int, least: float) -> list[Hit]:
        confidence = self._confidence * (kind == "technique")
        hits = self.index(kind).search(query, k, confidence=confidence)
        return [hit for hit in hits if hit.score >= least]

    def index(self, kind: str) -> Index:
        if kind not in self._indices:
            knowledge = self.knowledge
            documents = [Example(_document(e), id) for id, e in knowledge.of(kind).items()]
            if kind == "technique":
                documents += [Example(t, knowledge.current(id)) for t, id in knowledge.sentences]
            self._indices[kind] = Index(documents)
        return self._indices[kind]

    @cached_property
    def classifier(self) -> Learned | Rules:
        vectors = self.knowledge.vectors
        return Learned(vectors) if len(vectors) >= LEAST_VECTORS else Rules()

    def _find(self, text: str, kind: str) -> list[Mention]:
        if kind in entities.SHAPES:
            return entities.SHAPES[kind](text)
        found = self.names.find(text, kind)
        if kind in CLASSES:
            taken = of_mentions(each for other in CLASSES for each in self.names.find(text, other))
            new = entities.new_names(text, kind, self._is_common)
            found += [each for each in new if not taken.at(each.span)]
        return sorted(found, key=lambda mention: mention.span)

    def _is_common(self, word: str) -> bool:
        is_term = any(self.names.find(word, kind) for kind in ("place", "protocol", "process"))
        return is_term or word in _PLATFORMS or self.names.is_ordinary(word)


def _document(entry: Entry) -> str:
    if entry.kind == "tool":
        return entry.description
    return " ".join([entry.name, entry.description, *entry.victims, *entry.sectors])
