"""The benchmark's records, from Python or from a file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from centralized.cyberteam import labelled
from centralized.cyberteam.severity import (
    METRICS,
    fields_in,
    metrics_of,
    score_of,
    vector_of,
)
from centralized.cyberteam.statements import without_statements
from centralized.cyberteam.stix import CVE
from centralized.cyberteam.tasks.table import TASKS, number_of
from fedlab.readers import records
from fedlab.readers.tables.grids import Grid
from fedlab.support.errors import InputError, listing

_SAME_OPENING = 30  # characters, which descriptions from one template share


@dataclass(frozen=True)
class Record:
    """`gold` is a list for F1, Hit and Acc, a number for Dist, and a text for Sim and Pass."""

    id: str
    task: int
    input: str
    gold: Any
    group: str  # records of one group are never on both sides of a split


def records_from(dataset: Iterable[Record | Mapping[str, Any]]) -> list[Record]:
    found = []
    for number, each in enumerate(dataset, 1):
        if not isinstance(each, Record | Mapping):
            raise InputError(f"Record {number} should be a dict with task, input and gold.")
        found.append(
            each if isinstance(each, Record) else record_of(each, number, f"Record {number}")
        )
    return found


def record_of(fields: Mapping[str, Any], number: int, where: str) -> Record:
    if missing := [name for name in ("task", "input", "gold") if name not in fields]:
        raise InputError(f"{where} has no {listing(missing)}.")
    if not isinstance(text := fields["input"], str) or not text.strip():
        raise InputError(f"{where}: input should be a text that is not empty.")
    try:
        task = number_of(records.text_of_cell(fields["task"]))
        gold = _gold(task, fields["gold"])
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    id, group = (records.text_of_cell(fields.get(name, "")).strip() for name in ("id", "group"))
    return Record(id or str(number), task, text, gold, group or labelled.identity(text))


def _gold(task: int, given: Any) -> Any:
    metric, given = TASKS[task].metric, "" if given is None else given
    if metric in ("Sim", "Pass"):
        return " ".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    vector = fields_in(str(given))
    if metric == "Dist":
        text = str(score_of(vector_of(vector)) if vector else given).strip().replace(",", ".")
        if not re.fullmatch(r"\d+(\.\d*)?", text) or float(text) > 10:
            raise InputError(f"gold should be a score from 0 to 10 or a vector, not {given!r}.")
        return float(text)
    if metric == "Acc":
        return (
            [f"{key}:{vector[key]}" for key in metrics_of(task)] if vector else _fields(task, given)
        )
    is_lines = task == 14 and isinstance(given, str)  # a command may hold commas
    return labelled.items_of(given.splitlines() if is_lines else given)


def _fields(task: int, given: Any) -> list[str]:
    """Parse CVSS fields written as AV:N, N or Network. Unnamed impacts are in the order C, I, A."""
    keys, found = metrics_of(task), dict[str, str]()
    items = [part for item in labelled.items_of(given) for part in item.upper().split("/")]
    for place, item in zip(keys, items):
        key, _, label = (part.strip() for part in item.rpartition(":"))
        for own in METRICS[key].labels if (key := key or place) in keys else ():
            found |= {key: own[0]} if label in (own.upper(), own[0]) else {}
    if len(items) != len(keys) or len(found) != len(keys):
        example = "/".join(f"{key}:{METRICS[key].labels[0][0]}" for key in keys)
        raise InputError(f"gold should be like {example}, or a whole vector, not {given!r}.")
    return [f"{key}:{found[key]}" for key in keys]


def gold_text(record: Record, question: str) -> str:
    """Return a record's gold answer as a few-shot example shows it."""
    if TASKS[record.task].metric == "Acc":
        fields = ((METRICS[key], letter) for key, letter in (f.split(":") for f in record.gold))
        return "\n".join(f"{metric.name}: {metric.label_of(letter)}" for metric, letter in fields)
    answer = "\n".join(record.gold) if isinstance(record.gold, list) else str(record.gold)
    return f"{'Base score:' if record.task == 25 else question} {answer or 'None'}"


def records_in(grid: Grid) -> list[Record] | None:
    """Read a table of records, CVEs or labelled sentences. Return None if it has no labels."""
    rows = [dict(zip(grid.columns, cells)) for cells in zip(*grid.columns.values())]
    if {"task", "gold"} & set(grid.columns):
        texts = records.texts_in(grid, *labelled.TEXTS)
        return [
            record_of(row | {"input": text}, number, f"{grid.path}, row {number}")
            for number, row, text in zip(grid.rows, rows, texts)
        ]

    def named(row: Mapping[str, Any], *columns: str) -> str:
        return next(
            filter(None, (records.text_of_cell(row.get(c, "")).strip() for c in columns)), ""
        )

    if vectors := labelled.vectors_in(grid):
        return [
            each
            for number, row, (text, vector) in zip(grid.rows, rows, vectors)
            for each in of_a_cve(
                next(iter(CVE.findall(named(row, "cve", "cveid", "id", "url"))), str(number)),
                text,
                vector,
                named(row, "group"),
            )
        ]
    if (sentences := labelled.techniques_in(grid)) is None:
        return None
    # A sentence with two techniques stands in two rows of TRAM.
    found: dict[tuple[str, str], Record] = {}
    for number, row, (text, ids) in zip(grid.rows, rows, sentences):
        group = named(row, "group", "doc_title") or labelled.identity(text)
        own = found.setdefault((group, text), Record(str(number), 18, text, [], group))
        own.gold.extend(id for id in ids if id not in own.gold)
    return list(found.values())


def of_a_cve(id: str, description: str, vector: str, group: str = "") -> list[Record]:
    """Return a CVE's records for tasks 19 to 25, with any stated score cut from the input."""
    text = without_statements(f"{id if CVE.fullmatch(id) else 'Vulnerability'}: {description}")
    group = group or description[:_SAME_OPENING]
    return [Record(id, task, text, _gold(task, vector), group) for task in range(19, 26)]
