"""The result of running the workflow on one report, and its HTML page."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

import fedlab.report
from centralized.cyberteam.findings import GIVEN, INFERRED, STATED, Answer, Call, Finding, Span
from centralized.cyberteam.indicators import defanged
from centralized.cyberteam.tasks.table import TASKS

# Where evidence overlaps, the narrower kind gives the colour.
_STAGES = ("Attribution", "Prioritisation", "Behaviour", "Response")
_REORDERING = {c: f"[U+{c:04X}]" for c in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}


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
        """The ids of all techniques, the stated ones first."""
        return self.get(18, Answer()).values

    @property
    def stated_techniques(self) -> list[str]:
        """The ids that the report itself gives, or that the caller gave in their place."""
        findings = self.get(18, Answer()).findings
        return [each.value for each in findings if each.detail.startswith((STATED, GIVEN))]

    @property
    def inferred_techniques(self) -> list[str]:
        """The ids that were retrieved for the report's sentences, and may well be wrong."""
        stated = set(self.stated_techniques)
        return [id for id in self.techniques if id not in stated]

    @property
    def actors(self) -> list[str]:
        """The actors' names. One that the report does not name is marked as inferred."""
        return [
            each.label + f" ({INFERRED})" * each.detail.startswith("not named")
            for each in self.get(8, Answer()).findings
        ]

    @property
    def score(self) -> float | None:
        """The CVSS base score that the report states, or else an estimate if there is evidence."""
        return next(map(float, self.get(25, Answer()).values), None)

    @property
    def vector(self) -> str | None:
        """The score's vector. A score that is stated without one has none."""
        return self._severity[0] or None

    @property
    def score_basis(self) -> str:
        """What the score rests on, such as "stated" or "estimated; AC, S assumed"."""
        return self._severity[1]

    @property
    def _severity(self) -> tuple[str, str]:
        detail = next((finding.detail for finding in self.get(25, Answer()).findings), "")
        vector = match[0] if (match := re.match(r"\S+/\S+", detail)) else ""
        return vector, detail.removeprefix(vector).strip(" ()")

    def html(self, title: str = "Report") -> str:
        """Return a page of the findings, with their evidence highlighted in the report."""
        return page_of({title: self})

    def as_dict(self) -> dict[str, Any]:
        """Return the hunt as plain data for JSON, which `from_dict` reads back."""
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


class Piece(NamedTuple):
    start: int
    text: str
    stage: str  # empty where it is no evidence
    tasks: str


def pieces_of(hunt: Hunt) -> Iterator[Piece]:
    """Yield the whole report in pieces, cut wherever a span of evidence begins or ends."""
    opening: dict[int, list[tuple[int, Span]]] = {}
    for number, answer in hunt.items():
        for span in answer.spans:
            opening.setdefault(span.start, []).append((number, span))
    ends = {span.end for own in opening.values() for _, span in own}
    active: list[tuple[int, Span]] = []
    for start, end in pairwise(sorted({0, *opening, *ends, len(hunt.report)})):
        active = [each for each in (*active, *opening.get(start, ())) if each[1].end > start]
        tasks = [TASKS[number] for number in sorted({number for number, _ in active})]
        stage = min((task.stage for task in tasks), key=_STAGES.index, default="")
        names = "\n".join(f"{task.number}. {task.name}" for task in tasks)
        yield Piece(start, hunt.report[start:end], stage, names)


def page_of(hunts: Mapping[str, Hunt], note: str = "") -> str:
    """Return a page that shows each report's findings beside its highlighted evidence.

    The page has no script, loads nothing, and links only to its own lines.
    """
    environment = Environment(
        loader=FileSystemLoader([Path(__file__).with_name("data"), *fedlab.report.__path__]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"defanged": defanged, "plain": lambda t: t.translate(_REORDERING)}
    values = {"hunts": hunts, "note": note, "tasks": TASKS, "pieces_of": pieces_of}
    return environment.get_template("findings.html.jinja").render(values)
