"""What a task works with: the report, its own modules, and the answers that it needs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from centralized.cyberteam.cues import Topic
from centralized.cyberteam.findings import Answer, Call, Finding, Mention, Span
from centralized.cyberteam.knowledge import Entry, KnowledgeBase
from centralized.cyberteam.modules.kinds import Choice, Hit
from centralized.cyberteam.names import Names
from centralized.cyberteam.prose import is_denied, sentence_at, tidy

Result = tuple[list[Finding], str]  # and a summary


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

    def ner(self, *kinds: str) -> list[Mention]:
        """What the report denies is left out."""
        found = (each for kind in kinds for each in self._call("NER", kind, self.report, kind))
        return [each for each in found if not is_denied(self.report, each.span)]

    def rex(self, kind: str) -> list[Mention]:
        return self._call("REX", kind, self.report, kind)

    def spa(self, topic: Topic) -> list[Span]:
        return self._call("SPA", topic.about, self.report, topic)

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
    """One for each value: the first, with the spans and the details of all."""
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


def inside(findings: Iterable[Finding], span: Span) -> list[Finding]:
    return [finding for finding in findings if any(map(span.meets, finding.spans))]
