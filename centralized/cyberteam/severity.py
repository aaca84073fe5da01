"""The base metrics of CVSS 3.1. The `cvss` library does the arithmetic."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from cvss import CVSS3


class Metric(NamedTuple):
    task: int
    name: str
    question: str
    labels: tuple[str, ...]  # a vector has their initials

    def label_of(self, letter: str) -> str:
        return next(label for label in self.labels if label[0] == letter)


_LEVELS = ("None", "Low", "High")
METRICS = {
    "AV": Metric(
        19,
        "Attack vector",
        "From where can the vulnerability be exploited?",
        ("Network", "Adjacent", "Local", "Physical"),
    ),
    "AC": Metric(20, "Attack complexity", "How complex is the attack?", ("Low", "High")),
    "PR": Metric(21, "Privileges required", "What privileges does the attacker need?", _LEVELS),
    "UI": Metric(22, "User interaction", "Must a victim do something?", ("None", "Required")),
    "S": Metric(23, "Scope", "Does the harm reach other components?", ("Unchanged", "Changed")),
    "C": Metric(24, "Confidentiality impact", "How much data is disclosed?", _LEVELS),
    "I": Metric(24, "Integrity impact", "How much data can be changed?", _LEVELS),
    "A": Metric(24, "Availability impact", "How much is the service disrupted?", _LEVELS),
}
IMPACTS = ("C", "I", "A")
# Not version 2, which has Au, nor 4, which has AT. The temporal metrics are passed over.
VECTOR = re.compile(
    r"(?:CVSS:3\.[01]/)?(?<![A-Z])(?:(?:AV|AC|PR|UI|S|C|I|A): ?[A-Z]\b\s?/?\s{0,4}){7}"
    r"(?:AV|AC|PR|UI|S|C|I|A): ?[A-Z]\b",
    re.I,
)


def metrics_of(task: int) -> list[str]:
    return [key for key, metric in METRICS.items() if metric.task == task]


def fields_in(text: str) -> dict[str, str] | None:
    """The letter of each metric, from the first whole vector in a text."""
    for match in VECTOR.finditer(text):
        found = dict(re.findall(r"([A-Z]+): ?([A-Z])", match[0].upper()))
        if all(found.get(key) in [n[0] for n in m.labels] for key, m in METRICS.items()):
            return {key: found[key] for key in METRICS}
    return None


def vector_of(fields: Mapping[str, str]) -> str:
    return "/".join(["CVSS:3.1", *(f"{key}:{fields[key]}" for key in METRICS)])


@lru_cache(maxsize=4096)
def score_of(vector: str) -> float:
    return float(CVSS3(vector).base_score)


def rating_of(score: float) -> str:
    bands = ((9, "Critical"), (7, "High"), (4, "Medium"), (0.1, "Low"), (0, "None"))
    return next(name for least, name in bands if score >= least)
