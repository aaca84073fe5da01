"""A page of findings beside their report, whose evidence is highlighted. It has no script, loads
nothing, and links only to its own lines.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

import fedlab.report
from centralized.cyberteam.findings import Hunt, Span
from centralized.cyberteam.indicators import defanged
from centralized.cyberteam.tasks.table import TASKS

# Where evidence overlaps, the narrower kind gives the colour.
_STAGES = ("Attribution", "Prioritisation", "Behaviour", "Response")
_REORDERING = {c: f"[U+{c:04X}]" for c in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}


class Piece(NamedTuple):
    start: int
    text: str
    stage: str  # empty where it is no evidence
    tasks: str


def pieces_of(hunt: Hunt) -> Iterator[Piece]:
    """The whole report, cut wherever a span begins or ends."""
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
