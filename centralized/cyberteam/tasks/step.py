"""What a task works with: the report, its own modules, and the answers that it needs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from centralized.cyberteam.cues import Topic
from centralized.cyberteam.facts import Entry
from centralized.cyberteam.findings import Answer, Call, Finding, Mention, Span
from centralized.cyberteam.headings import Part
from centralized.cyberteam.indicators import indicators_in
from centralized.cyberteam.knowledge import KnowledgeBase
from centralized.cyberteam.layout import part_at, tells_of_the_attack
from centralized.cyberteam.modules.kinds import Choice, Hit
from centralized.cyberteam.names import CLASSES, Names
from centralized.cyberteam.overlaps import Overlaps, of_mentions
from centralized.cyberteam.prose import is_a_comparison, is_denied, sentence_at, tidy

Result = tuple[list[Finding], str]  # and a summary
_ASIDE = (Part.ADVICE, Part.PRODUCTS, Part.PAPERWORK)


@dataclass
class Step:
    report: str
    knowledge: KnowledgeBase
    names: Names
    modules: Mapping[str, tuple[str, Callable[..., Any]]]  # each with who does it
    answers: Mapping[int, Answer]
    trace: list[Call] = field(default_factory=list)

    def __getitem__(self, task: int) -> Answer:
        return self.answers[task]

    def text(self, span: Span) -> str:
        return tidy(span.of(self.report))

    def sentence(self, span: Span) -> Span:
        return sentence_at(self.report, span)

    def ner(self, *kinds: str, anywhere: bool = False) -> list[Mention]:
        """Return the names in the report's account of the attack, or with `anywhere` all."""
        found = (each for kind in kinds for each in self._call("NER", kind, self.report, kind))
        return [each for each in found if anywhere or self._is_involved(each)]

    def _is_involved(self, mention: Mention) -> bool:
        report, (kind, _, span) = self.report, mention
        if kind != "command" and _indicators(report).at(span):
            return False  # a word inside an address
        if kind in CLASSES and is_a_comparison(report, span):
            return False
        return part_at(report, span) not in _ASIDE and not is_denied(report, span)

    def rex(self, kind: str) -> list[Mention]:
        return self._call("REX", kind, self.report, kind)

    def spa(self, topic: Topic) -> list[Span]:
        found = self._call("SPA", topic.about, self.report, topic)
        return [span for span in found if tells_of_the_attack(self.report, span)]

    def sum(self, passages: Sequence[str], goal: str) -> str:
        return self._call("SUM", goal, passages, goal) if passages else ""

    def sum_of(self, spans: Iterable[Span], subject: str) -> str:
        passages = [self.text(span) for span in sorted(set(map(self.sentence, spans)))]
        return self.sum(passages, f"Summarise {subject} in a sentence or two.")

    def cls(self, text: str, metric: str, context: str) -> Choice:
        return self._call("CLS", metric, text, metric, context)

    def math(self, fields: Mapping[str, str]) -> float | None:
        return self._call("MATH", "/".join(map(":".join, fields.items())), fields)

    def map(self, name: str, kind: str) -> list[Entry]:
        return self._call("MAP", f"{kind} {name}", name, kind)

    def sim(self, query: str, candidates: Sequence[str]) -> list[float]:
        return self._call("SIM", query, query, candidates) if candidates else []

    def rag(self, query: str, kind: str, k: int = 5, least: float = 0) -> list[Hit]:
        return self._call("RAG", f"{kind}: {query}", query, kind, k, least) if query.strip() else []

    def _call(self, module: str, asked: str, *arguments: Any) -> Any:
        by, work = self.modules[module]
        self.trace.append(Call(module, by, asked[:100]))
        return work(*arguments)


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Merge the findings that have the same value, joining their spans and details."""
    groups: dict[str, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(finding.value, []).append(finding)
    return [
        replace(
            own[0],
            detail="; ".join(dict.fromkeys(each.detail for each in own if each.detail)),
            spans=tuple(sorted({span for each in own for span in each.spans})),
        )
        for own in groups.values()
    ]


@lru_cache(maxsize=16)
def _indicators(report: str) -> Overlaps[Mention]:
    return of_mentions(indicators_in(report))
