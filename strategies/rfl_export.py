"""RFL's selected rules as text, as data, and as tables for the report."""

import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import compress

import torch
from torch import Tensor

from centralized.rfl.rule_network import RuleNetwork
from centralized.rfl.rules import Rules
from fedlab.core.findings import Cell
from fedlab.core.screening import Refused
from fedlab.methods import (
    Findings,
    Replies,
    Setup,
    Table,
    require_layout,
)
from fedlab.support import stored_json
from fedlab.support.versions import JSON_FORMAT

_MOST_EXAMPLES = 6
_MOST_CLASSES_SHOWN = 50
_PREDICATES = (
    "Predicate pJ is true if gamma[J] * LayerNorm(z)[J] + beta[J] > 0, where z is the input of a "
    "model's last Linear layer before its activation; rules.json holds gamma and beta for "
    "each architecture."
)
_COLUMNS = [
    "Rule",
    "Coverage of prototypes",
    "Coverage of test samples",
    "Fires on other classes",
]


def rule_text(rules: Rules, index: int) -> str:
    width = len(rules.members) // 2
    literals = sorted(rules.members[:, index].nonzero()[:, 0].tolist(), key=lambda j: j % width)
    words = [f"p{j}" if j < width else f"NOT p{j - width}" for j in literals]
    return (" OR " if rules.is_or[index] else " AND ").join(words)


def describe_rules(
    setup: Setup,
    network: RuleNetwork,
    selected: Tensor,
    gates: Tensor,
    coverage: Tensor,
    false_positives: Tensor,
    inspections: Iterable[tuple[Tensor, Replies]],
) -> Findings:
    """`gates` [clients, classes] says whose rules each client is sent, and `inspections` pairs each
    stack's reply with the rules [clients, classes, R] that it was sent.
    """
    counts, examples = _gather(selected, inspections)
    rules, margin = network.rules(), coverage - false_positives
    records, tables = [], []
    columns = [*_COLUMNS, "Test samples that fire it"] if setup.may_show_samples else _COLUMNS
    lines = [f"# fedlab rules, format {JSON_FORMAT}", f"# {_PREDICATES}"]
    for label, name in enumerate(setup.classes):
        chosen = sorted(selected[label].nonzero()[:, 0].tolist(), key=lambda r: -margin[label, r])
        lines.append(f"\nclass {json.dumps(name, ensure_ascii=False)}")
        rows: list[list[Cell]] = []
        for rule in chosen:
            text, on_prototypes = rule_text(rules, rule), float(coverage[label, rule])
            fired, own, misfired, others = counts[label, rule].tolist()
            on_samples, on_others = _share(fired, own), _share(misfired, others)
            covers = f"{on_prototypes:.0%} of prototypes, {on_samples} of test samples"
            lines.append(f"  {text}  # covers {covers}")
            row: list[Cell] = [text, f"{on_prototypes:.0%}", on_samples, on_others]
            rows.append([*row, examples[label, rule]] if setup.may_show_samples else row)
            records.append(
                {
                    "class": name,
                    "rule": text,
                    "prototype_coverage": on_prototypes,
                    "prototype_false_positives": float(false_positives[label, rule]),
                    "test_coverage": fired / own if own else None,
                    "test_false_positives": misfired / others if others else None,
                }
            )
        if label < _MOST_CLASSES_SHOWN:
            title = f"Class {name}" if rows else f"Class {name}: no rule was selected"
            tables.append(Table(title, columns if rows else [], rows))

    calibration = [
        {"architecture": architecture.label, "gamma": gamma, "beta": beta}
        for architecture, (gamma, beta) in zip(setup.architectures, network.parts()[0].tolist())
    ]
    sent = [list(compress(setup.classes, own)) for own in gates.tolist()]
    data = {"rules": records, "calibration": calibration, "sent": dict(zip(setup.clients, sent))}
    return Findings(
        "Rules",
        f"{_PREDICATES} Predicates are thresholds on learnt features, not human concepts. Test "
        "samples are those of the clients that hold the class, less those of a real node that has "
        "too few to report on. rules.txt lists every class.",
        tables,
        {"rules.txt": "\n".join(lines) + "\n", "rules.json": stored_json.text(data)},
    )


def screen_inspection(replies: Replies, sent: Tensor) -> None:
    if not replies.ragged:
        return
    counts = {name: rows for name, rows in replies.ragged.items() if name != "examples"}
    require_layout(counts, {"counts": torch.zeros(4, dtype=torch.int64)})
    if len(replies.ragged) < 2 or any(len(r.rows) != sent.sum() for r in replies.ragged.values()):
        raise Refused("not one row of counts and of examples for each rule")


def _gather(
    selected: Tensor, inspections: Iterable[tuple[Tensor, Replies]]
) -> tuple[Tensor, dict[tuple[int, int], list[Tensor]]]:
    """Each rule's counts over all clients, and examples from its lowest-numbered clients."""
    counts = torch.zeros(*selected.shape, 4, dtype=torch.int64, device=selected.device)
    found: dict[tuple[int, int], list[tuple[int, int, Tensor]]] = defaultdict(list)
    for sent, stack in inspections:
        if not stack.ragged:
            continue
        owners, labels, rules = sent.nonzero(as_tuple=True)
        rows = stack.ragged["counts"].rows
        counts.index_put_((labels, rules), rows, accumulate=True)
        keys = zip(labels.tolist(), rules.tolist())
        shown = zip(
            stack.clients[owners.tolist()], rows[:, 0].tolist(), stack.ragged["examples"].rows
        )
        for key, (client, fired, samples) in zip(keys, shown):
            new = [(turn, client, sample.clone()) for turn, sample in enumerate(samples[:fired])]
            found[key] = sorted(found[key] + new, key=lambda entry: entry[:2])[:_MOST_EXAMPLES]
    return counts, defaultdict(list, {key: [e[2] for e in kept] for key, kept in found.items()})


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "n/a"
