"""The charts of a hunt and of the benchmark."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from centralized.cyberteam import TASKS, Evaluation, Hunt, KnowledgeBase
from experiments.recipes.cyberteam.results import Measure, Results, own_scores
from fedlab.core.intervals import percentiles
from fedlab.report import plots

_COLOURS = {"Attribution": "C1", "Behaviour": "C0", "Prioritisation": "C3", "Response": "C2"}


def of_hunts(hunts: Mapping[str, Hunt], knowledge: KnowledgeBase) -> dict[str, str]:
    known = knowledge.of("technique")
    charts = {"Findings by task": _findings(hunts)}
    for title, ids in {
        "Stated": [id for hunt in hunts.values() for id in hunt.stated_techniques],
        "Inferred": [id for hunt in hunts.values() for id in hunt.inferred_techniques],
    }.items():
        counts = Counter(tactic for id in ids if id in known for tactic in known[id].tactics)
        if tactics := dict(counts.most_common()):
            bars = plots.bars([*tactics], [*tactics.values()], "techniques")
            charts[f"{title} techniques by tactic"] = bars
    return charts


def of_results(results: Results) -> dict[str, str]:
    charts = {measure.title: _measure(results, measure) for measure in results.measures[:2]}
    name, first = next(iter(results.arms.items()))
    if len(own_scores(first)) > 2:
        charts["Each task's own metric"] = _tasks(results.arms)
    if sum(record.task == 25 for record in first.records) >= 10:
        charts[f"CVSS scores: {name}"] = _scores(first)
    return charts


@plots.as_svg
def _findings(hunts: Mapping[str, Hunt]) -> Axes:
    axes = plots.new_axes("task", "findings")
    for stage, colour in _COLOURS.items():
        tasks = [number for number, task in TASKS.items() if task.stage == stage]
        counts = [sum(len(h[n].findings) for h in hunts.values() if n in h) for n in tasks]
        axes.bar(tasks, counts, color=colour, label=stage)
    axes.legend(fontsize=8, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes


@plots.as_svg
def _measure(results: Results, measure: Measure) -> Axes:
    axes = plots.new_axes(measure.title.lower(), whole_numbers=False)
    found = {arm: v for arm in results.arms if (v := results.values[arm, measure.key]) is not None}
    for row, (arm, values) in enumerate(found.items()):
        axes.barh(row, values[0], color="C0" if arm.startswith("Workflow") else "C7")
        if len(values) > 1:
            axes.plot(percentiles(values)[1:], [row, row], "k")
    axes.set_yticks(range(len(found)), [plots.short(arm, 34) for arm in found], fontsize=8)
    axes.invert_yaxis()
    axes.grid(alpha=0.25, axis="x")
    return axes


@plots.as_svg
def _tasks(arms: Mapping[str, Evaluation]) -> Axes:
    axes, means = plots.new_axes("task"), [own_scores(arm) for arm in arms.values()]
    cells = [[own.get(task, np.nan) for task in means[0]] for own in means]
    axes.figure.colorbar(axes.imshow(cells, vmin=0, vmax=1, aspect="auto"), ax=axes)
    axes.set_xticks(
        range(len(means[0])), map(str, means[0]), fontsize=5 if len(means[0]) > 15 else 8
    )
    axes.set_yticks(range(len(arms)), [plots.short(arm, 34) for arm in arms], fontsize=8)
    return axes


@plots.as_svg
def _scores(arm: Evaluation) -> Axes:
    axes = plots.new_axes("true score", "predicted score")
    pairs: Any = Counter(
        (record.gold, predicted)
        for record, predicted in zip(arm.records, arm.predictions)
        if record.task == 25 and predicted is not None
    )
    for (gold, predicted), count in pairs.items():
        axes.scatter(gold, predicted, 8 * count**0.7, "C0", alpha=0.4, lw=0)
    axes.plot([0, 10], [0, 10], ":", color="grey")
    return axes
