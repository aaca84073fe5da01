"""Splits labelled inputs so that nothing is scored on what it learned from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from centralized.cyberteam import KnowledgeBase
from centralized.cyberteam.dataset import Record
from centralized.cyberteam.facts import Example
from centralized.cyberteam.labelled import identity
from centralized.cyberteam.prose import sentences
from centralized.cyberteam.severity import fields_in, vector_of


@dataclass(frozen=True)
class Fold:
    test: list[Record]
    train: list[Record]  # in a random order of inputs, so that the first can be the shots
    given: KnowledgeBase  # without the scored inputs

    @property
    def vectors(self) -> tuple[Example, ...]:
        fields: dict[str, dict[int, str]] = {}
        for each in self.train:
            if 19 <= each.task <= 24:
                fields.setdefault(each.input, {})[each.task] = "/".join(each.gold)
        whole = ((text, fields_in("/".join(own.values()))) for text, own in fields.items())
        return tuple(Example(text, vector_of(own)) for text, own in whole if own)

    @property
    def sentences(self) -> tuple[Example, ...]:
        """The labelled sentences. Long texts with several labels are ambiguous, and left out."""
        return tuple(
            Example(each.input, id)
            for each in self.train
            if each.task == 18 and (len(each.gold) == 1 or len(sentences(each.input)) <= 2)
            for id in each.gold
        )

    @property
    def knowledge(self) -> KnowledgeBase:
        return self.given + KnowledgeBase(sentences=self.sentences, vectors=self.vectors)


def folds_of(
    records: Sequence[Record],
    knowledge: KnowledgeBase,
    count: int,
    most: int | None,
    rng: np.random.Generator,
) -> list[Fold]:
    """Split the records into folds, giving whole groups to the smallest fold in a random order.

    A copy of a scored input is not trained on, even if it is in another group. With `most`, the
    folds are used in turn until that many inputs are scored.
    """
    groups: dict[str, dict[str, list[Record]]] = {}
    for each in records:
        groups.setdefault(each.group, {}).setdefault(each.input, []).append(each)
    parts: list[list[list[Record]]] = [[] for _ in range(min(count, len(groups)))]
    members = list(groups.values())
    for index in rng.permutation(len(members)):
        min(parts, key=len).extend(members[index].values())
    inputs = [(place, own, identity(own[0].input)) for place, p in enumerate(parts) for own in p]
    inputs = [inputs[index] for index in rng.permutation(len(inputs))]
    folds, left = [], most or len(inputs)
    for fold in range(len(parts)):
        if not (test := [each for each in inputs if each[0] == fold][:left]):
            break
        left -= len(test)
        held = {key for *_, key in test}
        train = [r for place, own, key in inputs if place != fold and key not in held for r in own]
        given = knowledge.without(own[0].input for _, own, _ in test)
        folds.append(Fold([r for _, own, _ in test for r in own], train, given))
    return folds
