"""The answer to one task: its findings, their evidence, and the modules that it called."""

from dataclasses import dataclass
from typing import NamedTuple

# What a technique, a CVSS metric or a score rests on. A finding's detail says which.
STATED, INFERRED, ASSUMED, ESTIMATED, GIVEN = "stated", "inferred", "assumed", "estimated", "given"


class Span(NamedTuple):
    """Offsets of characters, as in a slice."""

    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]

    def meets(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end


class Mention(NamedTuple):
    kind: str
    value: str
    span: Span


@dataclass(frozen=True)
class Finding:
    value: str  # an id where there is one
    label: str = ""
    detail: str = ""
    spans: tuple[Span, ...] = ()


class Call(NamedTuple):
    module: str
    by: str  # offline, model or custom
    asked: str


@dataclass(frozen=True)
class Answer:
    findings: tuple[Finding, ...] = ()  # the best first, where they are ranked
    summary: str = ""
    trace: tuple[Call, ...] = ()

    @property
    def values(self) -> list[str]:
        return [finding.value for finding in self.findings]

    @property
    def spans(self) -> tuple[Span, ...]:
        return tuple(sorted({span for finding in self.findings for span in finding.spans}))
