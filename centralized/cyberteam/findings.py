"""What a hunt gives: an answer to each task, with its evidence and the modules that it called."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple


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


@dataclass(frozen=True)
class Hunt(Mapping[int, Answer]):
    """The answers by their task's number, in the order in which they were found."""

    report: str
    answers: dict[int, Answer]

    def __getitem__(self, task: int) -> Answer:
        return self.answers[task]

    def __iter__(self) -> Iterator[int]:
        return iter(self.answers)

    def __len__(self) -> int:
        return len(self.answers)

    @property
    def techniques(self) -> list[str]:
        return self.get(18, Answer()).values

    @property
    def score(self) -> float | None:
        """The CVSS 3.1 base score, if the report describes a vulnerability."""
        return next(map(float, self.get(25, Answer()).values), None)

    @property
    def vector(self) -> str | None:
        return next((finding.detail for finding in self.get(25, Answer()).findings), None)

    def html(self, title: str = "Report") -> str:
        """A page of the findings, with their evidence highlighted in the report."""
        from centralized.cyberteam.page import page_of

        return page_of({title: self})

    def as_dict(self) -> dict[str, Any]:
        """For JSON. `from_dict` reads it back."""
        answers = [{"task": number, **asdict(answer)} for number, answer in self.items()]
        for answer in answers:
            answer["trace"] = [call._asdict() for call in answer["trace"]]
        return {"report": self.report, "answers": answers}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Hunt":
        def answer(own: Any) -> Answer:
            findings = (
                Finding(**each | {"spans": tuple(Span(*span) for span in each["spans"])})
                for each in own["findings"]
            )
            return Answer(tuple(findings), own["summary"], tuple(Call(**c) for c in own["trace"]))

        return cls(content["report"], {own["task"]: answer(own) for own in content["answers"]})
