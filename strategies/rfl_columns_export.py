"""The rules on a table's columns as text, as data and for the report, scored on the test rows."""

import json
import math
from collections.abc import Iterable
from itertools import compress

import numpy as np
from torch import Tensor

from fedlab.methods import Findings, Setup, Table
from fedlab.support import stored_json
from fedlab.support.errors import listing
from fedlab.support.versions import JSON_FORMAT

Range = tuple[float, float] | None
_MOST_CLASSES_SHOWN, _MOST_RULES_SHOWN = 50, 8
_MEANING = (
    'A row fires a rule if it meets all conditions. "Covers" is the share of the test rows of its '
    'class that fire it. "Right in" is, of the test rows that fire it, the share of that class. '
    "Rules are chosen and ordered on training rows alone. Real nodes tell ranges, not counts."
)


def describe_rules(
    setup: Setup, texts: list[str], classes: list[int], counts: Iterable[Tensor], voters: list[bool]
) -> Findings:
    """`counts` has each client's reply to `inspect`, and `voters` whether it has received rules."""
    totals, least = np.zeros((len(texts), 6), np.int64), getattr(setup.config.method, "min_rows", 1)
    for told in (each.cpu().numpy() for each in counts):
        totals += np.c_[told, told[:, 3] * (told[:, 4] > 0)]
    records, rows = [], [list[list[str]]() for _ in setup.classes]
    for text, label, row in zip(texts, classes, totals.tolist()):
        low, high, fewest, most, size, most_of_those = row
        covers = (fewest / size, most_of_those / size) if size >= least else None
        right = (fewest / high, min(1, most / low)) if low >= least else None
        if 0 < most < least:  # either figure would count those few
            covers = right = None
        rows[label].append([f"IF {text} THEN {setup.classes[label]}", _text(covers), _text(right)])
        records.append(
            {"class": setup.classes[label], "rule": text, "test_coverage": covers}
            | {"test_precision": right}
        )
    lines, tables = [f"# fedlab rules on columns, format {JSON_FORMAT}", f"# {_MEANING}"], []
    for name, own in zip(setup.classes, rows):
        lines.append(f"\nclass {json.dumps(name, ensure_ascii=False)}")
        lines += [f"  {rule} (covers {covers}, right in {right})" for rule, covers, right in own]
        title = f"Class {name}" if own else f"Class {name}: no rule was selected"
        columns = ["Rule", "Covers", "Right in"] * bool(own)
        tables.append(Table(title, columns, own[:_MOST_RULES_SHOWN]))
    text, notes = f"{_MEANING} rules.txt lists all rules.", []
    if not texts:
        notes.append(
            f"No rule was found, so each client predicts alone. Rules take two rounds, and clients "
            f"with method.min_rows={least} rows of a class."
        )
    elif without := listing(compress(setup.clients, (not each for each in voters))):
        notes.append(
            "A client gets its first rules in the third round or later. These have none, and "
            f"predict with their own models alone: {without}."
        )
    if getattr(setup.config.method, "ablation", None) == "permuted":
        notes.append("Under method.ablation=permuted, the listed rules vote for other classes.")
    data = {"form": "columns", "rules": records, "voters": list(compress(setup.clients, voters))}
    files = {"rules.txt": "\n".join(lines) + "\n", "rules.json": stored_json.text(data)}
    return Findings("Rules", text, tables[:_MOST_CLASSES_SHOWN], dict(files), notes=notes)


def _text(share: Range) -> str:
    if share is None:
        return "too few rows to say"
    low, high = share
    return f"{low:.0%}" if low == high else f"{math.floor(100 * low)} to {math.ceil(100 * high)}%"
