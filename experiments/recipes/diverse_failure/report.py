"""The tables and charts of diverse failure. A part holds one seed's answers by question."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from centralized.diverse_failure.chances import subset_accuracy
from centralized.diverse_failure.metrics import anti_vote_accuracy, ratio_terms
from experiments.recipes.post_training import figures
from experiments.recipes.post_training.recipe import START
from fedlab.core.findings import Table
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.report import plots
from fedlab.support.spreadsheets import csv_text

Parts = Sequence[Mapping[str, Any]]
Figures = dict[str, Any]
OURS, PLAIN, ANTI, COOLED = "diverse", "grpo", "anti_votes", "diverse_temperature"
TITLES = {
    OURS: "Diverse failure",
    "other_mode": "Diverse failure, the other mode",
    ANTI: "Diverse failure, trained to anti-vote",
    PLAIN: "GRPO, alpha 0",
    "temperature": "GRPO at another temperature",
    COOLED: "Diverse failure at another temperature",
    "entropy": "GRPO with an entropy bonus",
    START: "The start",
}
TIES = "A tie counts as a fair draw, and a sample without an answer as wrong."
_WEIGHTS = (0, 0.25, 0.5, 1)


def outcome(opening: str, found: Mapping[str, Parts], options: Any, notes: list[str]) -> Outcome:
    k, modes = options.votes, sorted(("collision", "vote"), key=options.mode.__ne__)
    titles = TITLES | {a: f"Diverse failure ({m})" for a, m in zip((OURS, "other_mode"), modes)}
    for arm, name in (("temperature", "GRPO"), (COOLED, TITLES[OURS])):
        titles[arm] = f"{name} at temperature {options.baseline_temperature:g}"
    arms = {titles[arm]: found[arm] for arm in titles if arm in found}
    scored = {title: figures_of(parts, k) for title, parts in arms.items()}
    ours, plain = scored[titles[OURS]], scored[titles[PLAIN]]
    gaps = {name: ours[name] - plain[name] for name in ours}
    last = [f"{modes[0].capitalize()} minus alpha 0"]
    last += [figures.shown(gap, "+.3f") for gap in gaps.values()]
    tables = [figures_table(scored, k, last)]
    if voting := {title: parts for title, parts in arms.items() if "against" in parts[0]}:
        tables.append(anti_vote_table(voting, k, options.anti_weight))
        tables.append(_equal_cost(voting, found[OURS], titles[OURS], options))
    if options.rounds:
        tables.append(_refinement(arms, scored))
    notes += [
        f"{title}: {share:.0%} of the samples have no answer, or reach method.max_tokens."
        for title, own in scored.items()
        if (share := own["unparsed"].mean()) > 0.1
    ]
    text = (
        f"{opening}, tested on {len(found[OURS][0]['gold']):,} others with {options.samples} "
        f"samples of each. The arms share their start, problems, steps and learning rate. {TIES} "
        f"{figures.about_intervals(len(found[OURS]))}"
    )
    main = {titles[arm]: found[arm] for arm in (OURS, PLAIN, START)}
    histories = {
        title: [part["history"] for part in parts]
        for title, parts in main.items()
        if "history" in parts[0]
    }
    others = [title for title in scored if title not in (titles[PLAIN], titles[START])]
    charts = {
        "The size of the vote": by_size(main, k),
        f"A vote of {k}, against alpha 0": plots.bars(
            others, [scored[t]["majority"] - plain["majority"] for t in others], "gain in accuracy"
        ),
        "Accuracy in training": figures.training_curves(histories, "accuracy", "right samples"),
        "Shared errors in training": figures.training_curves(
            histories, "shared_errors", "samples with another's error"
        ),
    }
    return Outcome(text, metrics_of(ours) | metrics_of(gaps, "_gain"), tables, charts)


def figures_of(parts: Parts, k: int) -> Figures:
    """Return each metric in the form of `figures.units`."""
    rows = [
        [ratio_terms(*case, k) for case in zip(part["answers"], part["gold"])] for part in parts
    ]
    return {
        name: figures.units(
            *np.array([[row[name] for row in seed] for seed in rows]).transpose(2, 0, 1)
        )
        for name in rows[0][0]
    }


def metrics_of(own: Figures, suffix: str = "") -> dict[str, float]:
    names = ("majority", "pass_at_1", "pass_at_k", "collision")
    return {name + suffix: own[name].mean() for name in names if not np.isnan(own[name]).any()}


def figures_table(scored: Mapping[str, Figures], k: int, *more: list[str]) -> Table:
    columns = ["Arm", "pass@1", f"maj@{k}", f"pass@{k}", "Errors that agree", "Without an answer"]
    rows = [[title, *map(figures.shown, own.values())] for title, own in scored.items()]
    return Table("One sample, a vote, and any sample", columns, [*rows, *more])


def anti_votes(parts: Parts, k: int, anti_weight: float) -> Any:
    cases = (zip(part["answers"], part["against"], part["gold"]) for part in parts)
    return figures.units(
        [[anti_vote_accuracy(*case, k, anti_weight) for case in own] for own in cases]
    )


def anti_vote_table(arms: Mapping[str, Parts], k: int, anti_weight: float) -> Table:
    weights = sorted({*_WEIGHTS, anti_weight})
    rows = [
        [title, *(figures.shown(anti_votes(parts, k, weight)) for weight in weights)]
        for title, parts in arms.items()
    ]
    columns = ["Arm", *(f"Weight {w:g}" + " (set)" * (w == anti_weight) for w in weights)]
    return Table(f"A vote of {k} with anti-votes", columns, rows)


def by_size(arms: Mapping[str, Parts], k: int) -> str:
    sizes = np.unique(np.linspace(1, k, 5).round().astype(int))
    lines = {
        title: (sizes, np.array([_majority(parts, size) for size in sizes.tolist()]).T)
        for title, parts in arms.items()
    }
    return plots.bands("samples in the vote", "accuracy", lines, xticks=sizes)


def answers_csv(found: Mapping[str, Parts], seeds: Sequence[int]) -> str:
    """Equal samples of a question share a row."""
    rows = [
        [arm, seed, question, gold, text, answer or "", count]
        for arm, parts in found.items()
        for seed, part in zip(seeds, parts)
        for question, gold, own in zip(part["questions"], part["gold"], part["texts"])
        for text, answer, count in own
    ]
    return csv_text([["arm", "seed", "question", "answer", "sample", "its answer", "count"], *rows])


def _majority(parts: Parts, k: int) -> Any:
    cases = (zip(part["answers"], part["gold"]) for part in parts)
    return figures.units([[subset_accuracy(*case, k) for case in own] for own in cases])


def _equal_cost(arms: Mapping[str, Parts], plain: Parts, name: str, options: Any) -> Table:
    """Compare anti-votes with a plain vote that spends their tokens on more samples."""
    rows = []
    for title, parts in arms.items():
        ratio = sum(p["tokens"] for p in parts) / sum(p["tokens"] for p in plain)
        size = max(1, round(ratio * options.votes))
        own = anti_votes(parts, options.votes, options.anti_weight)
        other = (
            figures.shown(_majority(plain, size)) if size <= options.samples else "too few drawn"
        )
        rows.append([title, figures.shown(own), str(size), other])
    columns = ["Arm", "With anti-votes", "Samples for as many tokens", f"Their vote, from {name}"]
    return Table("At equal cost in tokens", columns, rows)


def _refinement(arms: Mapping[str, Parts], scored: Mapping[str, Figures]) -> Table:
    rows = [
        [
            title,
            figures.shown(scored[title]["pass_at_1"]),
            figures.shown(figures.units([part["refined"] for part in parts])),
            f"{np.mean([part['attempts'] for part in parts]):.2f}",
        ]
        for title, parts in arms.items()
        if "refined" in parts[0]
    ]
    return Table("Iterative refinement", ["Arm", "pass@1", "After refinement", "Attempts"], rows)
