"""TruthRL's tables and charts. Every table has all four figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from centralized.training.completions import text_of
from centralized.truthrl.judges import LABELS
from centralized.truthrl.metrics import FIGURES
from centralized.truthrl.questions import Question
from experiments.recipes.post_training import figures
from experiments.recipes.post_training.recipe import START
from experiments.recipes.truthrl import baselines
from fedlab.core.findings import Table
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.report import plots
from fedlab.support.spreadsheets import csv_text

Found = Mapping[str, Sequence[Mapping[str, Any]]]  # by arm, a part for each seed
Figures = dict[str, Any]
TITLES = {
    "truthrl": "TruthRL",
    "knowledge": "TruthRL with the probe",
    "binary": "GRPO, binary reward",
    "dpo": "DPO",
    "r_tuning": "R-Tuning",
    "rejection": "Rejection sampling",
    "sft": "SFT",
    START: "The start",
    "prompting": "Before the warm start",
}
_COLOURS, _EXAMPLES = ("#2a7f62", "#c9c9c9", "#c8553d"), 12


def outcome(
    opening: str,
    found: Found,
    test: Sequence[Question],
    options: Any,
    notes: list[str],
    samples: bool,
) -> Outcome:
    """With `samples`, the report shows the first test questions."""
    arms, cost = [arm for arm in TITLES if arm in found], options.cost
    sampled, greedy = (
        {TITLES[arm]: figures_of(_labels(found[arm], kind), cost) for arm in arms}
        for kind in ("sampled", "greedy")
    )
    ours, binary = sampled[TITLES["truthrl"]], sampled[TITLES["binary"]]
    rules = {"Always abstain": figures_of([[["abstain"]] * len(test)] * len(found[START]), cost)}
    if options.baselines:
        title = f"The start, if enough of {options.probe} samples agree"
        rules = {title: figures_of([_thresholded(p, cost) for p in found[START]], cost)} | rules
    gaps = ["TruthRL minus binary", *(figures.shown(ours[n] - binary[n], "+.3f") for n in FIGURES)]
    tables = [
        _table("Replies at temperature 1", sampled | rules, gaps),
        _table("Greedy replies", greedy),
    ]
    if samples:
        tables.append(_examples(found, test))
    notes += _cautions(found, ours)
    text = (
        f"{opening}, tested on {len(test):,} others with {options.samples} samples of each. "
        f"Truthfulness is accuracy minus {f'{cost:g} times ' * (cost != 1)}hallucination. "
        f"The arms share their start, questions, steps and learning rate, and none is tuned. "
        f"{figures.about_intervals(len(found[START]))}"
    )
    metrics = {name: ours[name].mean() for name in FIGURES}
    metrics |= {f"binary_{n}": binary[n].mean() for n in FIGURES}
    histories = {
        TITLES[arm]: [part["history"] for part in found[arm]]
        for arm in ("truthrl", "knowledge", "binary")
        if arm in found
    }
    charts = {"What the replies are, at temperature 1": _shares(sampled | rules)} | {
        f"{name.capitalize()} in training": figures.training_curves(histories, name, name)
        for name in FIGURES[1:]
    }
    return Outcome(text, metrics, tables, charts)


def figures_of(labels: Any, cost: float = 1) -> Figures:
    """From labels by seed, question and sample. Each figure is a list of `figures.units`."""
    counts = [(np.array(labels, object) == label).sum(2) for label in LABELS]
    tops = [counts[0] - cost * counts[2], *counts]
    return {name: figures.units(top, sum(counts)) for name, top in zip(FIGURES, tops)}


def answers_csv(found: Found, tests: Sequence[Sequence[Question]], seeds: Sequence[int]) -> str:
    rows = [
        [arm, seed, text_of(question.text), " | ".join(question.answers), kind, text, label or ""]
        for arm, parts in found.items()
        for seed, test, part in zip(seeds, tests, parts)
        for kind in ("greedy", "sampled")
        for question, own in zip(test, part[kind])
        for text, label, _ in own
    ]
    return csv_text([["arm", "seed", "question", "answers", "decoding", "reply", "label"], *rows])


def _labels(parts: Sequence[Mapping[str, Any]], kind: str) -> list[Any]:
    return [[[label or "wrong" for _, label, _ in own] for own in part[kind]] for part in parts]


def _thresholded(start: Mapping[str, Any], cost: float) -> list[Any]:
    limit = baselines.best_threshold(start["probe"], cost)
    return [[baselines.thresholded(own, limit) or "wrong"] for own in start["votes"]]


def _table(title: str, arms: Mapping[str, Figures], *more: list[str]) -> Table:
    rows = [[arm, *map(figures.shown, own.values())] for arm, own in arms.items()]
    return Table(title, ["Arm", *map(str.capitalize, FIGURES)], [*rows, *more])


def _examples(found: Found, test: Sequence[Question]) -> Table:
    arms = (START, "binary", "truthrl")
    rows = [
        [text_of(question.text)[:200], question.answers[0]]
        + ["{} ({})".format(*found[arm][0]["sampled"][n][0]) for arm in arms]
        for n, question in enumerate(test[:_EXAMPLES])
    ]
    columns = ["Question", "Answer", *(TITLES[arm] for arm in arms)]
    return Table("The first test questions", columns, rows)


def _cautions(found: Found, ours: Figures) -> list[str]:
    notes = []
    for arm, parts in found.items():
        replies = [reply for part in parts for own in part["sampled"] for reply in own]
        if (cut := np.mean([not ended for _, _, ended in replies])) > 0.05:
            notes.append(
                f"{TITLES[arm]}: {cut:.0%} of the replies reach method.max_tokens, and count as "
                "wrong."
            )
        if unjudged := sum(label is None for _, label, _ in replies):
            notes.append(f"{TITLES[arm]}: {unjudged:,} replies got no verdict, and count as wrong.")
    if not any(row.get("abstention") for part in found["truthrl"] for row in part["history"]):
        notes.append("No sample abstained in training: raise method.warm_start.")
    elif ours["abstention"].mean() > 0.95:
        notes.append("TruthRL nearly always abstains, which pays if most answers would be wrong.")
    return notes


@plots.as_svg
def _shares(arms: Mapping[str, Figures]) -> Axes:
    axes, left = plots.new_axes("share of the replies", whole_numbers=False), np.zeros(len(arms))
    for name, label, colour in zip(FIGURES[1:], LABELS, _COLOURS):
        widths = np.nan_to_num([own[name].mean() for own in arms.values()])
        axes.barh(list(arms), widths, left=left, color=colour, label=label)
        left = left + widths
    axes.tick_params(axis="y", labelsize=8)
    axes.invert_yaxis()
    axes.legend(fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.4, 1))
    return axes
