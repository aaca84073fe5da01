"""The benchmark's tables, with intervals from resampling whole groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from centralized.cyberteam import TASKS, Evaluation
from centralized.cyberteam.dataset import Record
from centralized.cyberteam.metrics import FALSE_ALARMS
from centralized.cyberteam.severity import metrics_of
from fedlab.core.findings import Table
from fedlab.core.intervals import draws, with_interval

LEAST_GROUPS = 10


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    weights: Mapping[int, float]  # by task
    metric: str | None = None  # by default each task's own


def own_scores(arm: Evaluation) -> dict[int, float]:
    """Return each task's own metric. A task that had nothing to find anywhere has none."""
    firsts = {task: next(iter(own.items())) for task, own in arm.means.items()}
    return {task: value for task, (name, value) in firsts.items() if name != FALSE_ALARMS}


def measures_of(arm: Evaluation) -> list[Measure]:
    """Choose what to report. Benchmarks of only CVEs or techniques get no mean over tasks."""
    tasks, empty = set(own_scores(arm)), [t for t, own in arm.means.items() if FALSE_ALARMS in own]
    fields = {task: len(metrics_of(task)) for task in tasks if metrics_of(task)}
    found = [
        Measure("field_accuracy", "Field accuracy", fields),
        Measure("score_error", "Score error", {25: 1}, "MAE"),
        Measure("top_1", "Technique top-1", {18: 1}, "Top-1"),
        Measure("technique_f1", "Technique F1", {18: 1}),
    ]
    if tasks - {*range(18, 27)}:
        found.insert(0, Measure("mean_score", "Mean over tasks", dict.fromkeys(tasks, 1)))
    else:
        found += [Measure(f"hit_at_{k}", f"Playbook Hit@{k}", {26: 1}, f"Hit@{k}") for k in (1, 10)]
    found = [measure for measure in found if tasks & measure.weights.keys()]
    alarms = Measure("false_alarms", FALSE_ALARMS, dict.fromkeys(empty, 1), FALSE_ALARMS)
    return [*found, alarms] if empty else found


class Results:
    """`arms` are evaluations of the same records, of which a baseline may leave some out."""

    def __init__(self, arms: Mapping[str, Evaluation], rng: np.random.Generator) -> None:
        self.arms, self._first = arms, next(iter(arms.values()))
        self.measures = measures_of(self._first)
        self._places = {
            g: n for n, g in enumerate(dict.fromkeys(r.group for r in self._first.records))
        }
        self.groups = size = len(self._places)
        drawn = [draws(size, rng)] if size >= LEAST_GROUPS else []
        self._draws = np.vstack([np.ones(size), *drawn])
        self.values = {
            (arm, m.key): self._resampled(arms[arm], m) for arm in arms for m in self.measures
        }

    def _resampled(self, arm: Evaluation, measure: Measure) -> Any:
        """Return the measure and then its bootstrap values, or None if the arm lacks its tasks."""
        tasks = [task for task in self._first.means if task in measure.weights]
        if not set(tasks) <= set(arm.means):
            return None
        sums, counts = np.zeros((2, self.groups, len(tasks)))
        for record, scores in zip(arm.records, arm.scores):
            name = measure.metric or next((own for own in scores if own != FALSE_ALARMS), "")
            if record.task in tasks and name in scores:
                cell = self._places[record.group], tasks.index(record.task)
                sums[cell] += scores[name]
                counts[cell] += 1
        sums, counts = self._draws @ sums, self._draws @ counts
        if measure.metric == FALSE_ALARMS:  # a share of all the records with nothing to find
            sums, counts = sums.sum(1, keepdims=True), counts.sum(1, keepdims=True)
            tasks = tasks[:1]
        whole = counts.all(1)  # a draw may miss every record of a rare task
        if not whole[0]:
            return None
        weights = [measure.weights[task] for task in tasks]
        return sums[whole] / counts[whole] @ (np.array(weights) / sum(weights))

    def metrics(self) -> dict[str, float]:
        first = next(iter(self.arms))
        return {
            key if arm == first else f"{arm}/{key}": float(values[0])
            for (arm, key), values in self.values.items()
            if values is not None
        }

    def tables(self) -> list[Table]:
        (first, *others), titles = self.arms, [measure.title for measure in self.measures]

        def gap(arm: str, key: str) -> Any:
            values = self.values[arm, key]
            return None if values is None else values - self.values[first, key]

        rows = [
            [arm, *(_shown(self.values[arm, m.key]) for m in self.measures), f"{_silent(own):.1%}"]
            for arm, own in self.arms.items()
        ]
        gaps = [[arm, *(_shown(gap(arm, m.key), "+.3f") for m in self.measures)] for arm in others]
        means = [own.means for own in self.arms.values()]
        by_task = [
            [
                f"{task}. {TASKS[task].name}",
                name,
                *(f"{m[task][name]:.3f}" if name in m.get(task, ()) else "" for m in means),
            ]
            for task, own in means[0].items()
            for name in own
        ]
        return [
            Table("The benchmark", ["", *titles, "No answer"], rows),
            *[Table(f"Minus “{first}”, on the same inputs", ["", *titles], gaps)] * bool(gaps),
            Table("By task", ["Task", "Metric", *self.arms], by_task),
        ]


def _shown(values: Any, form: str = ".3f") -> str:
    if values is None:
        return ""
    return with_interval(values, form) if len(values) > 1 else f"{values[0]:{form}}"


def _silent(arm: Evaluation) -> float:
    """Return the share of answerable records that got no answer, or only part of a vector."""

    def is_silent(record: Record, predicted: Any) -> bool:
        if TASKS[record.task].metric == "Acc":
            return len(predicted or ()) < len(record.gold)
        return predicted is None or predicted in ("", [])

    pairs = [pair for pair in zip(arm.records, arm.predictions) if pair[0].gold not in ("", [])]
    return sum(is_silent(*pair) for pair in pairs) / max(len(pairs), 1)
