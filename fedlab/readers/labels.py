"""Checks of labels that hold however many files or nodes they come from."""

import unicodedata
from collections.abc import Iterable

from fedlab.support.errors import InputError, listing

MOST_NUMBERED_CLASSES = 20  # more whole numbers than this may as well be a quantity
YES_AND_NO = (("yes", "no"), ("y", "n"), ("true", "false"), ("t", "f"), ("1", "0"))


def look_of(name: str) -> str:
    """The name without its letter case, its letters' width, or a last mark."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".,;: ")


def refuse_lookalikes(names: Iterable[str], what: str) -> None:
    """Single letters may differ in case alone, as the classes a and A of handwriting do."""
    spellings: dict[str, str] = {}
    for name in names:
        if (first := spellings.setdefault(look_of(name), name)) != name and len(first + name) > 2:
            raise InputError(
                f"The {what} {first!r} and {name!r} differ only in letter case, spacing or a "
                "last mark. Spell them alike."
            )


def refuse_many_numbers(label: str, count: int) -> None:
    """`count` is that of the different whole numbers among the labels, under data.task=auto."""
    if count > MOST_NUMBERED_CLASSES:
        raise InputError(
            f"The column {label} holds {count} different whole numbers. Say what they are, with "
            "data.task=regression or data.task=classification."
        )


def check_classes(classes: list[str], lookalikes: bool = False) -> list[str]:
    """Return a note if the labels are not the positions of the model's outputs."""
    if len(classes) < 2:
        raise InputError(f"Every label is {classes[0]}; at least two classes are needed.")
    if not lookalikes:
        refuse_lookalikes(classes, "labels")
        _refuse_synonyms(classes)
    if classes == [str(index) for index in range(len(classes))]:
        return []
    return [f"The model's outputs stand for the labels {listing(classes)}, in this order."]


def _refuse_synonyms(classes: list[str]) -> None:
    looks = set(map(look_of, classes))
    if looks <= set().union(*YES_AND_NO) and sum(looks >= set(pair) for pair in YES_AND_NO) > 1:
        raise InputError(
            f"The labels {listing(classes)} spell yes and no in several ways. Spell them alike."
        )
