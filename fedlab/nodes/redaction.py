"""An error or a note of a node with files of its own, as the operator is told of it.

Any text may quote a cell or a file's name. So what leaves is put together from fixed phrases, the
names of fedlab's keys and the names of columns, and the text itself stays in the node's log.
"""

import os
import re
from collections.abc import Iterable

from fedlab.config.schema import Attack
from fedlab.core.disclosure import Refusal
from fedlab.data.keys import FileData
from fedlab.models.pretrained.keys import PretrainedKeys
from fedlab.support.errors import InputError, listing

_KEYS = {
    f"data.{key}"
    for key in (*FileData.model_fields, "length", "gate", "max_sequences", "factory", "inputs")
}
_KEYS |= {f"model.{key}" for key in PretrainedKeys.model_fields}
_KEYS |= {f"attack.{key}" for key in Attack.model_fields}
# Each kind, with words by which its messages are known.
_PROBLEMS = {
    "a file that cannot be read": "Cannot read|damaged|cut short|is not an? (CSV|.npz)|holds no ",
    "a file that does not decode": r"data\.encoding",
    "a file with several clients, though it should hold its own rows alone": "own rows alone",
    "a header that is missing": r"header .*is missing|data\.columns",
    "no column of a name that a key gives": "has no column|lacks the column",
    "a table, for which data.label is unset": r"data\.label should name",
    "a row of totals, or of the wrong length": "row of totals|cell beyond|fewer cells",
    "a cell that is not a number": "not a number|is infinite|holds the error",
    "numbers whose decimal mark or unit is unclear": r"decimal|% sign",
    "a missing value where one is needed": r"is missing[.,]|missing values",
    "a value that looks like a code for a missing one": r"far from its \w+ values",
    "a column of names or identifiers": "identifiers do",
    "a column that may name people, whose rows must stay together": (
        "belong together|stay together|both trained and tested"
    ),
    "a column that rises from row to row": "is a clock|rises or falls",
    "a column of dates": "date or time|no date|its dates",
    "labels or names that differ only in their spelling": "letter case|yes and no",
    "labels that may be classes or numbers to predict": "whole numbers. Say",
    "a class or a category that the public schema does not list": r"which data\.schema lacks",
    "classes or columns that need a public schema, or that do not fit it": (
        r"(?<!which )data\.schema"
    ),
    "a split that privacy does not allow": "no sample may decide",
    "test samples that repeat the training samples": "None is left|are copies",
    "an item of its Dataset that cannot be read, or is unlike the first": r", item \d+: ",
    "targets that do not fit the task, or that need data.task": r"A target has shape|its label is",
    "samples on which your loss or metric fails": "on the training items",
    "a prompt that leaves no room for its answer": "the prompt has",
    "a model that cannot be loaded, or that does not suit it": (
        r"Cannot load the model|no chat template|no padding token|reads [\d,]+ tokens"
    ),
    "too few samples": "too few|too small|no rows",
    "inputs that do not fit the attack's range": r"attack\.(clip|eps)",
    "a size that does not fit in memory": r"of memory|more than [\d,]+ numbers",
}
_NOTES = {
    "groups of rows that stay on one side of every split": "such groups",
    "copies of samples": "copies|repeat",
    "rows or columns that are left out": "left out",
    "files or arrays that are unused": "unused",
    "a key that names a column which it lacks": "there is no column",
    "labels with fractions, which make this a regression": "this is regression",
    "values that lie far from the rest, and set no scale": "far from the rest",
    "units that may differ": "units",
    "texts that are longer than a limit": "texts were cut|answers have more",
    "images that were converted or resized": "images",
}
# This note holds nothing but the names of columns.
_HARMLESS = re.compile(r"These columns identify or count the rows, and are no inputs: .*")


class TableError(InputError):
    """An error about a table whose header could be read."""

    def __init__(self, message: str, header: list[str]) -> None:
        super().__init__(message)
        self.header = header


def told_error(error: Exception) -> str:
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, InputError):
        header = error.header if isinstance(error, TableError) else []
        kinds, more = _kinds(str(error), _PROBLEMS), _names(str(error), header)
        return f"Its data has {kinds or 'a problem'}.{more} Its log has the details."
    cause = type(error).__name__
    if isinstance(error, OSError) and error.errno:
        cause += f" ({os.strerror(error.errno)})"
    return f"It raised {cause}. Its log has the details."


def told_note(note: str, columns: Iterable[str]) -> str:
    if _HARMLESS.fullmatch(note):
        return note
    return f"Its log has a note on {_kinds(note, _NOTES) or 'its data'}.{_names(note, columns)}"


def _kinds(text: str, kinds: dict[str, str]) -> str:
    return "; and ".join(kind for kind, words in kinds.items() if re.search(words, text))


def _names(text: str, columns: Iterable[str]) -> str:
    """Return sentences with those columns and keys that the text names."""
    named = (n for n in columns if re.search(rf"(column|categories of) {re.escape(n)}(?!\w)", text))
    keys = sorted(_KEYS.intersection(re.findall(r"\w+\.\w+", text)))
    found = {"Columns": listing(named, 20), "Keys": listing(keys)}
    return "".join(f" {what}: {names}." for what, names in found.items() if names)
