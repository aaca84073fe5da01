"""What is kept of one search, and the report on many."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from centralized.bg_mcts import Node, Result
from experiments.recipes.bg_mcts import pictures
from fedlab.core.findings import Table
from fedlab.core.intervals import proportion, proportion_gap, spanned
from fedlab.jobs.recipes.recipe import Outcome

OURS, MCTS, REPEATED, GREEDY = "BG-MCTS", "MCTS", "Repeated sampling", "Greedy"
VOTE = "Vote of repeated samples"
POLICIES = {OURS: "bg", MCTS: "puct", REPEATED: "repeated", GREEDY: "greedy"}
Record = dict[str, Any]


def record_of(result: Result, is_right: Callable[[Node], bool], with_tree: bool) -> Record:
    late = [node.depth for node in result.nodes if node.rho <= 0.25]
    found: Record = {
        "right": bool(result.best and is_right(result.best)),
        "answered": result.best is not None,
        "tokens": result.tokens,
        "calls": result.scorer_calls,
        "late_depth": float(np.mean(late)) if late else None,
    }
    if with_tree:
        places = {node: place for place, node in enumerate([result.root, *result.nodes])}
        found["tree"] = [
            (places[n.parent], n.rho, n.step.is_answer and (1 if is_right(n) else -1))
            for n in result.nodes
            if n.parent
        ]
    return found


def outcome_of(
    found: Mapping[tuple[str, int], list[Record]], text: str, has_answers: bool = True
) -> Outcome:
    """`found` is by arm and budget."""
    arms, budgets = list(dict.fromkeys(arm for arm, _ in found)), sorted({b for _, b in found})
    main = budgets[len(budgets) // 2]
    key, name = ("right", "accuracy") if has_answers else ("answered", "answered")
    hits = {cell: [record[key] for record in own] for cell, own in found.items()}

    def mean(arm: str, field: str, form: str) -> str:
        known = [record[field] for record in found[arm, main] if record[field] is not None]
        return f"{np.mean(known):{form}}" if known else ""

    rows = [
        [
            arm,
            spanned(*proportion(hits[arm, main]), ".2f"),
            spanned(*proportion_gap(hits[arm, main], hits[OURS, main]), "+.2f") * (arm != OURS),
            *(mean(arm, "answered", ".2f"), mean(arm, "tokens", ".0f")),
            *(mean(arm, "calls", ".0f"), mean(arm, "late_depth", ".1f")),
        ]
        for arm in arms
    ]
    columns = ["Search", name.capitalize(), f"Minus {OURS}", "Any answer", "Tokens", "Scores"]
    tables = [Table(f"At {main:,} tokens", [*columns, "Depth in the last quarter"], rows)]
    shares = {arm: np.array([proportion(hits[arm, b]) for b in budgets]) for arm in arms}
    rows = [[arm, *(f"{share:.2f}" for share in own[:, 0])] for arm, own in shares.items()]
    tables.append(Table(f"{name.capitalize()} by budget", ["Search", *map(str, budgets)], rows))
    trees = {arm: found[arm, main][0]["tree"] for arm in (OURS, MCTS) if arm in arms}
    charts = {
        f"{name.capitalize()} against budget": pictures.against_budget(budgets, shares, name),
        f"The first search at {main:,} tokens": pictures.trees(trees, has_answers),
    }
    metrics = {name: np.mean(hits[OURS, main]), "budget": main} | {
        f"{POLICIES[arm]}_{name}": np.mean(hits[arm, main])
        for arm in (MCTS, REPEATED)
        if arm in arms
    }
    text += " Intervals are 95%: Wilson's, and Newcombe's for paired differences."
    return Outcome(text, metrics, tables, charts)
