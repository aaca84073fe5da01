"""The phrases of behaviours.yaml and remedies.yaml, as patterns."""

import re
from dataclasses import dataclass
from functools import cache

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.findings import Span
from centralized.cyberteam.prose import affirmed

_GAP = r"(?:[^.;]|\.(?=\S)){0,60}?"


@cache
def pattern(cue: str) -> re.Pattern[str]:
    return re.compile(cue.replace("~", _GAP), re.I)


@dataclass(frozen=True)
class Topic:
    about: str
    cues: dict[str, str]  # by the behaviour that each shows

    @classmethod
    def named(cls, name: str) -> "Topic":
        return cls(**bundled("behaviours")[name])

    def shown_in(self, text: str, sentence: Span) -> list[str]:
        return [name for name, cue in self.cues.items() if affirmed(pattern(cue), text, sentence)]


def weaknesses_in(text: str) -> list[tuple[str, list[Span]]]:
    """The ids of the fixes whose weakness is named, the first named first."""
    found = (
        (fix["id"], affirmed(pattern(rf"{fix['cue']}|\b{fix['id']}\b"), text))
        for fix in bundled("remedies")["fix"]
    )
    return sorted((each for each in found if each[1]), key=lambda each: each[1])


def fix_of(id: str) -> dict[str, str]:
    return next(fix for fix in bundled("remedies")["fix"] if fix["id"] == id)
