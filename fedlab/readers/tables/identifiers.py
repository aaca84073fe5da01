"""Finds the columns that say who or which row a sample is, and the one that groups the rows.

A model that is given such a column, or is tested on a patient whom it was trained on, can score
well by memory alone.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedlab.readers.dataset import Indices
from fedlab.support.errors import listing

_PERSON = (
    "patient|paciente|pazient|subject|subj|participant|proband|person|individual|respondent|user|"
    "customer|speaker|writer|donor|animal|mouse|rat|volunteer"
)
_ALSO = "pat|pt|sub|patienten|case|fall|client|member|student|employee|household|family|account"
_NUMBER = "no|nr|nbr|num|number|nummer|code|key|name"
_IS_PERSON = re.compile(
    rf"(.* )?(({_PERSON}|{_ALSO}) ?(id|identifier|uid)|mrn|ssn|u?subjid|ptid)"
    rf"|id ?(of |de |du )?({_PERSON}|{_ALSO})|(medical record|nhs|chart) ?({_NUMBER})"
)
_MAY_BE_PERSON = re.compile(rf"{_PERSON}|pat|pid|(full ?)?name|({_PERSON}|{_ALSO}) ?({_NUMBER})")
_IS_ID = re.compile(r"id|uid|uuid|guid|identifier|(record|row|sample|study) ?id|id (no|number)")
_IS_PERSONAL = re.compile(
    r"(.* )?((first|last|given|family|fore|sur) ?name|e ?mail|phone( number)?)"
)
_ENDS_IN_ID = re.compile(r".* (id|uid|uuid|guid)|id .*|(visit|encounter|session|device|order)id")
_ENDS_IN_NUMBER = re.compile(rf"(.* )?({_NUMBER})|index|idx|row|serial|accession|")
_CLOCK = re.compile(r"(.* )?(timestamp|datetime|unix ?time|epoch|date)( .*)?|time")
_MANY = 10  # fewer different values may as well be categories
_MOSTLY_DISTINCT = 0.6


@dataclass
class Identifiers:
    names: list[str] = field(default_factory=list)  # these are no inputs
    group: str | None = None
    questions: dict[str, str] = field(default_factory=dict)  # by column, where it is unclear


def is_named_as_one(name: str) -> bool:
    patterns = (_IS_PERSONAL, _IS_PERSON, _MAY_BE_PERSON, _IS_ID, _ENDS_IN_ID, _ENDS_IN_NUMBER)
    return any(pattern.fullmatch(_words(name)) for pattern in patterns)


def names_a_person(name: str) -> bool:
    return bool(_IS_PERSON.fullmatch(_words(name)) or _MAY_BE_PERSON.fullmatch(_words(name)))


def is_a_clock(name: str) -> bool:
    return bool(_CLOCK.fullmatch(_words(name)))


def by_name(
    codes: dict[str, Indices],
    restarts: Callable[[str], bool],
    clients: Indices,
    settled: Collection[str],
    ignored: Collection[str],
    kept: Collection[str],
    wordy: Collection[str],
) -> Identifiers:
    """Judge columns of text or whole numbers by their names and how their values repeat.

    `codes` number each column's values, with -1 where one is missing. `restarts` says whether a
    column counts from the start in each file. No question is asked about those that are `settled`.
    The values of those that are `wordy` have no digits, as school subjects and drugs have none.
    """
    found, sure, unsure = Identifiers(), list[str](), list[str]()
    for name, values in codes.items():
        words, present = _words(name), values[values >= 0]
        distinct = len(np.unique(present))
        repeats = distinct < len(present) and not restarts(name)
        is_varied = distinct >= max(_MANY, _MOSTLY_DISTINCT * len(present))
        may_be_person = _MAY_BE_PERSON.fullmatch(words)
        has_many = distinct >= (5 * _MANY if name in wordy and not is_varied else _MANY)
        if _IS_PERSON.fullmatch(words) or (may_be_person and has_many and name not in kept):
            found.names.append(name)
            sure.append(name)
        elif name in kept:
            continue
        elif _IS_PERSONAL.fullmatch(words) and distinct >= _MANY:
            found.names.append(name)
            unsure += [name] * repeats
        elif _IS_ID.fullmatch(words):
            found.names.append(name)
            sure += [name] * repeats
        elif _ENDS_IN_ID.fullmatch(words) and distinct >= _MANY and (is_varied or name in ignored):
            found.names.append(name)
            unsure += [name] * repeats
        elif _ENDS_IN_NUMBER.fullmatch(words) and distinct >= max(2 * _MANY, 0.98 * len(present)):
            found.names.append(name)
        elif repeats and (
            (may_be_person and distinct > 2) or (_ENDS_IN_ID.fullmatch(words) and distinct >= _MANY)
        ):
            unsure += [name] * (name in ignored)
            if name not in settled:
                found.questions[name] = question(
                    name, f"has {distinct} values that repeat, and a name that may mean a person"
                )
    # A column that names the clients cannot also keep them out of each other's tests.
    groups = [n for n in sure or unsure if not _is_within(clients, codes[n])]
    groups.sort(key=lambda name: len(np.unique(codes[name])))
    found.group = next(iter(groups), None)
    if sure:
        found.questions.clear()
    crossed = [n for n in groups[1:] if not _is_within(codes[n], codes[groups[0]])]
    if crossed and sure and (asked := {*crossed, groups[0]} - set(settled)):
        found.questions[min(asked)] = (
            f"The columns {listing([groups[0], *crossed])} each seem to say whom a row is about. "
            "Name the one whose rows must stay together with data.group."
        )
    return found


def question(name: str, evidence: str) -> str:
    return (
        f"The column {name} {evidence}. If the rows with one value belong together, as one "
        f"patient's do, set 'data.group={name}'. If it is an ordinary input, set "
        f"'data.keep=[{name}]'."
    )


def numbers_the_rows(name: str, values: NDArray[np.float64], parts: list[Indices]) -> bool:
    """Say whether the column rises or falls from row to row in all `parts`, as a counter does."""
    is_whole = bool((values % 1 == 0).all())
    if not (is_whole or is_a_clock(name)):
        return False
    steps = np.concatenate([np.diff(values[rows]) for rows in parts])
    if len(steps) < max(9, 8 * len(parts)) or (steps == 0).mean() > (0 if is_whole else 0.5):
        return False
    is_shuffled_count = len(values) >= 30 and bool((np.diff(np.sort(values)) == 1).all())
    return is_shuffled_count or min((steps > 0).mean(), (steps < 0).mean()) <= 0.02


def _is_within(inner: Indices, outer: Indices) -> bool:
    """Say whether each value of `inner` goes with one value of `outer` alone."""
    both = np.stack([inner, outer], 1)[(inner >= 0) & (outer >= 0)]
    return len(np.unique(both, axis=0)) == len(np.unique(both[:, 0]))


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name.replace("#", " no")).strip()
