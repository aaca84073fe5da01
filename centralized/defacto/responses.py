"""What the model writes: <bbox>...</bbox><think>...</think><answer>...</answer>."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from centralized.defacto.boxes import Box, Boxes

UNKNOWN = "unknown"
_TAGS = ("bbox", "think", "answer")
_IN_ORDER = [mark for tag in _TAGS for mark in (f"<{tag}>", f"</{tag}>")]
_MARK = re.compile(f"({'|'.join(_IN_ORDER)})")
_LONGEST_LIST = 20_000  # characters, which hold some 400 boxes


@dataclass(frozen=True)
class Response:
    """A parsed response. `boxes` are distinct, and sorted by falling confidence.

    They are empty if the model cites none, and None if its list cannot be read.
    """

    boxes: list[Box] | None
    confidences: list[float]
    thought: str
    answer: str  # the whole text, if it has no such tag
    is_well_formed: bool

    @property
    def abstains(self) -> bool:
        return comparable(self.answer) == UNKNOWN

    def is_right(self, answers: str | Sequence[str]) -> bool:
        aliases = answers if isinstance(answers, list | tuple) else [answers]
        return comparable(self.answer) in {comparable(str(alias)) for alias in aliases}


def parse_response(text: str) -> Response:
    """Parse a model's response. If a tag repeats, the first counts and the text is malformed."""
    parts = _MARK.split(text)
    gaps, marks = parts[::2], parts[1::2]
    inside: dict[str, str] = {}
    for opening, content, closing in zip(marks, gaps[1:], marks[1:]):
        if closing == f"</{opening[1:]}":
            inside.setdefault(opening[1:-1], content.strip())
    cited = _cited(inside.get("bbox"))
    return Response(
        None if cited is None else list(cited),
        list((cited or {}).values()),
        inside.get("think", ""),
        inside.get("answer", text.strip()),
        marks == _IN_ORDER and not "".join(gaps[::2]).strip(),
    )


def write_response(boxes: Boxes, answer: str) -> str:
    cited = [{"Position": list(box), "Confidence": 1} for box in boxes]
    return f"<bbox>{cited or UNKNOWN}</bbox><think></think><answer>{answer}</answer>"


def comparable(answer: str) -> str:
    """Normalise an answer: ignore letter case, stray spaces and a closing full stop."""
    return " ".join(unicodedata.normalize("NFC", answer).casefold().split()).removesuffix(".")


def _cited(text: str | None) -> dict[Box, float] | None:
    if text is None or len(text) > _LONGEST_LIST:
        return None
    if comparable(text) in ("", UNKNOWN):
        return {}
    try:
        items = json.loads(text.replace("'", '"'), parse_int=float)
    except (ValueError, RecursionError):
        return None
    if not isinstance(items, list) or not all(map(_is_citation, items)):
        return None
    cited: dict[Box, float] = {}
    for item in sorted(items, key=lambda item: -item["Confidence"]):
        cited.setdefault(tuple(item["Position"]), item["Confidence"])
    return cited


def _is_citation(item: Any) -> bool:
    if not isinstance(item, dict) or not isinstance(box := item.get("Position"), list):
        return False
    numbers = [*box, item.get("Confidence")]
    return len(box) == 4 and all(isinstance(n, float) and math.isfinite(n) for n in numbers)
