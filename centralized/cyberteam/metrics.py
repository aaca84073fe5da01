"""Each task's metric. A missing answer counts as wrong."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from centralized.cyberteam.dataset import Record
from centralized.cyberteam.findings import Answer
from centralized.cyberteam.indicators import indicators_in
from centralized.cyberteam.knowledge import KnowledgeBase
from centralized.cyberteam.labelled import TECHNIQUE
from centralized.cyberteam.names import Names
from centralized.cyberteam.prose import WORD, key_of, tidy
from centralized.cyberteam.stix import CVE, cve_id
from centralized.cyberteam.tasks.table import TASKS

Similarity = Callable[[str, str], float]
Verifier = Callable[[Record, str], bool]
FALSE_ALARMS = "False alarms"
_KINDS = {
    1: ["software"],
    2: ["actor"],
    4: ["place", "motive"],
    5: ["place"],
    6: ["sector"],
    7: ["service"],
    8: ["actor"],
    9: ["campaign"],
    18: ["technique"],
    26: ["mitigation"],
    29: ["tool"],
}


def f1(predicted: Iterable[str], gold: Iterable[str]) -> float:
    """Return the F1 score of two multisets. It is 1 if both are empty."""
    ours, theirs = Counter(predicted), Counter(gold)
    total = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / total if total else 1.0


def word_overlap(first: str, second: str) -> float:
    """Return the F1 of two texts' words, which stands in for BERTScore and needs no model."""
    return f1(WORD.findall(first.casefold()), WORD.findall(second.casefold()))


def prediction_of(answer: Answer, task: int) -> Any:
    """Convert an answer to the form of the task's gold label."""
    metric = TASKS[task].metric
    if metric == "Dist":
        return next(map(float, answer.values), None)
    if metric == "Pass":
        return "\n".join(answer.values)
    return answer.summary if metric == "Sim" else answer.values


class Scorer:
    """Scores a prediction against its gold label, after turning the aliases in both into ids."""

    def __init__(
        self,
        knowledge: KnowledgeBase,
        similarity: Similarity = word_overlap,
        verifier: Verifier | None = None,
        sub_techniques: bool = True,
        silence_is_a_hit: bool = False,  # as in runs of protocol 1
    ) -> None:
        self._knowledge, self._names = knowledge, Names(knowledge)
        self._similarity, self._verifier = similarity, verifier
        self._sub_techniques, self._silence_is_a_hit = sub_techniques, silence_is_a_hit

    def __call__(self, record: Record, predicted: Any) -> dict[str, float]:
        """Return the scores by name, the task's own metric first.

        A record with nothing to find has only its false alarm, or else silence would count as a
        hit. Pass has no score without a verifier.
        """
        metric, gold = TASKS[record.task].metric, record.gold
        if metric != "Pass" and gold in ("", []) and not self._silence_is_a_hit:
            return {FALSE_ALARMS: float(bool(predicted))}
        if metric == "Pass":
            verify = self._verifier
            return {"Pass": float(bool(predicted and verify(record, predicted)))} if verify else {}
        if metric == "Dist":
            if predicted is None:
                return {"Dist": 0.0, "MAE": max(gold, 10 - gold)}  # the worst that a score could do
            return {"Dist": 1 - abs(predicted - gold) / 10, "MAE": abs(predicted - gold)}
        if metric == "Sim":
            if not (predicted and gold):
                return {"Sim": float(predicted == gold)}
            return {"Sim": float(self._similarity(predicted, gold))}
        if metric == "Acc":
            return {"Acc": len(set(predicted or ()) & set(gold)) / len(gold)}
        ours, theirs = (self.normalised(own or (), record.task) for own in (predicted, gold))

        def hit(k: int) -> float:
            return float(bool(set(ours[:k]) & set(theirs)) if theirs else not ours)

        if metric == "Hit":
            found = {f"Hit@{k}": hit(k) for k in (10, 3, 1)}
        else:
            found = {"F1": f1(ours, theirs)} | ({"Top-1": hit(1)} if record.task == 18 else {})
        return dict.fromkeys(found, 0.0) if predicted is None else found

    def normalised(self, items: Sequence[str], task: int) -> list[str]:
        found = [
            value for item in items for value in self._values(item, task) or [_bare(item, task)]
        ]
        if task == 18 and not self._sub_techniques:
            found = [id[:5] if TECHNIQUE.fullmatch(id) else id for id in found]
        return list(dict.fromkeys(found))

    def _values(self, item: str, task: int) -> list[str]:
        """Extract ids from free text, such as "T1059.001 (PowerShell)" or "The group is APT 28"."""
        knowledge = self._knowledge
        if task == 30:
            return [cve_id(id) for id in CVE.findall(item)]
        if task in (18, 26) and (ids := re.findall(r"\b[TM]\d{4}(?:\.\d{3})?\b", item.upper())):
            return [knowledge.current(id) for id in ids]
        if task == 7 and (indicators := indicators_in(item)):
            return [each.value for each in indicators]
        found = []
        for kind in _KINDS.get(task, ()):
            if entries := knowledge.find(item, kind):
                return [entry.id for entry in entries]
            is_a_name = len(item.split()) <= 2
            for each in self._names.find(item, kind, leniently=is_a_name):
                found += [entry.id for entry in knowledge.find(each.value, kind)] or [each.value]
        return found


def _bare(item: str, task: int) -> str:
    return tidy(item).casefold() if task == 14 else key_of(item)
