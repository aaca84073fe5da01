"""Two tuned rates beside one tuned rate, where they win and where they lose."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from centralized.stackelberg import curvature_report
from experiments.recipes.stackelberg import tasks, training
from experiments.recipes.stackelberg.training import (
    ARMS,
    FASTER_HEAD,
    OBJECTIVE,
    SCORINGS,
    SHARED,
    TEST,
)
from fedlab.composing.recipes import RecipeConfig
from fedlab.core.findings import Table
from fedlab.core.intervals import estimate
from fedlab.jobs.recipes.recipe import Outcome, Recipe
from fedlab.jobs.recipes.work import Work
from fedlab.report import plots
from fedlab.support.errors import RunError
from fedlab.support.units import counted

_PAIRS = (SHARED, FASTER_HEAD, "Faster body")
_CURVATURE_ROWS = 2000
_SCORES = {OBJECTIVE: "objective", TEST: "test loss"}
Results = dict[str, dict[str, Any]]  # by arm


class TwoRates(Recipe):
    class Keys(RecipeConfig):
        method: training.Training
        data: tasks.DataKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        validates = config.method.tune_on == "validation" and config.protocol > 1
        self.kind = TEST if validates else OBJECTIVE  # of the score that is compared
        if config.data.path:
            task = tasks.own(config.data, config.seed, config.protocol, self.notes, validates)
            self.tasks: dict[str, tasks.Task] = {"your data": task}
        else:
            self.tasks = tasks.bundled(config.seed, validates)
            keys = (f"data.{name}" for name in tasks.DataKeys.model_fields)
            self.note_unused("it is for your own data, in data.path", *keys)

    def run(self, work: Work) -> Outcome:
        options, seed = self.config.method, self.config.seed
        jobs = {
            (name, arm): partial(training.tuned, task, arm, options, seed, self.config.protocol > 1)
            for name, task in self.tasks.items()
            for arm in ARMS
        }
        done = work.parts("Tuning", jobs, self._told)
        results = {name: {arm: done[name, arm] for arm in ARMS} for name in self.tasks}
        first = next(iter(results.values()))
        if not all(_is_finite(first[arm]) for arm in (SHARED, FASTER_HEAD)):
            raise RunError(
                "The tuned rates diverge from a fresh start. Raise method.tuning_repeats."
            )
        for scores in first[FASTER_HEAD]["scores"][:-1]:
            work.record({"objective": scores[0].mean()})

        tables, charts = [_overview(results, self.kind)], {}
        passes = np.linspace(0, 2 * options.steps, SCORINGS + 1)[1:]
        for name, own in results.items():
            tables.append(_details(name, self.tasks[name], own))
            curves = {a: (passes, r["scores"][:, 0].T) for a, r in own.items() if _is_finite(r)}
            ends = [np.mean(y, 0) for _, y in curves.values()]
            low, high = min(map(min, ends)), max(each[1] for each in ends[:3])
            charts[f"{name}: progress"] = plots.bands(
                "gradient passes",
                self.tasks[name].objective,
                curves,
                ylim=(max(0, 1.1 * low - 0.1 * high), high),
            )
            searched = "validation loss" if self.kind == TEST else self.tasks[name].objective
            charts[f"{name}: the search"] = _landscape(own, searched)
        tables.append(self._curvatures())
        text = (
            f"Each arm's rates are tuned on {'validation data' if self.kind else 'the objective'} "
            f"from {counted(options.tuning_repeats, 'start')}, to within a factor "
            f"of 1.33, and scored from {options.repeats} fresh ones, with 95% intervals. Unless "
            "it says at once, an arm alternates. Losses are those of the "
            "standardised or one-hot targets."
        )
        kinds = {"loss": TEST} if self.kind == TEST else {}
        metrics = {
            prefix + name: _last(first[arm], kind).mean()
            for name, kind in (kinds | {"objective": OBJECTIVE}).items()
            for prefix, arm in (("", FASTER_HEAD), ("shared_", SHARED))
        }
        return Outcome(text, metrics, tables, charts)

    def _told(self, name: tuple[str, str], result: dict[str, Any]) -> str:
        score = f"{_SCORES[self.kind]} {_last(result, self.kind).mean():.4g}"
        return f"{name[0]}, {name[1].lower()}: {score if _is_finite(result) else 'diverged'}"

    def _curvatures(self) -> Table:
        rows, hidden = [], self.config.method.hidden
        for name, task in self.tasks.items():
            body, head = training.first_weights(task, hidden, self.config.seed, [0])
            batch = task.x[:_CURVATURE_ROWS], task.scale * task.y[:_CURVATURE_ROWS]
            model = training.as_module(body[0], head[0])
            report = curvature_report(model, model[2], batch, self.config.method.ridge)
            rows.append([name, *(f"{value:.3g}" for value in report[:4])])
        columns = [
            "Stackelberg objective",
            "Body, at the first head",
            "Body, at the best head",
            "Head",
        ]
        return Table("Largest curvature at the start", ["Task", *columns], rows)


def _last(result: dict[str, Any], kind: int = 0) -> Any:
    return result["scores"][-1, kind]


def _is_finite(result: dict[str, Any]) -> bool:
    return bool((result["scores"] < 1e6).all())


def _change(result: dict[str, Any], shared: dict[str, Any], kind: int = 0) -> str:
    if not (_is_finite(result) and _is_finite(shared)):
        return "no baseline" if _is_finite(result) else "diverged"
    return estimate(
        _last(result, kind) - _last(shared, kind), "+.1f", 100 / _last(shared, kind).mean()
    )


def _overview(results: dict[str, Results], kind: int) -> Table:
    rows = [
        [
            name,
            f"{_last(own[SHARED], kind).mean():.4g}" if _is_finite(own[SHARED]) else "diverged",
            *(_change(own[a], own[SHARED], kind) for a in _PAIRS[1:]),
        ]
        for name, own in results.items()
    ]
    columns = ["Task", SHARED, *(f"{arm}, %" for arm in _PAIRS[1:])]
    return Table(f"The {_SCORES[kind]} with one rate, and its change with two", columns, rows)


def _details(name: str, task: tasks.Task, results: Results) -> Table:
    rows, kinds = [], range(results[SHARED]["scores"].shape[1])[: TEST + 1]
    for arm, own in results.items():
        body, head = own["rates"]
        rows.append([arm, f"{body:.2g}", "exact" if ARMS[arm].exact_head else f"{head:.2g}"])
        for kind in kinds:
            rows[-1].append(estimate(_last(own, kind), ".4f") if _is_finite(own) else "diverged")
            rows[-1].append(_change(own, results[SHARED], kind) * (arm != SHARED))
    scores = [task.objective.capitalize(), "Change, %", "Held-out loss", "Change, %"]
    return Table(name, ["Arm", "Body's rate", "Head's rate", *scores[: 2 * len(kinds)]], rows)


@plots.as_svg
def _landscape(results: Results, label: str) -> Axes:
    body, head, score = np.array([each for arm in _PAIRS for each in results[arm]["tried"]]).T
    axes, low = plots.new_axes("body's rate", "head's rate", whole_numbers=False), score.min()
    fine = score < 1e6
    dots = axes.scatter(
        body[fine], head[fine], 22, score[fine], norm=LogNorm(low, 3 * low), cmap="viridis_r"
    )
    axes.plot(body[~fine], head[~fine], "x", color="grey", ms=3)
    axes.plot(
        *np.array([results[arm]["rates"] for arm in _PAIRS]).T,
        "o",
        color="red",
        fillstyle="none",
        ms=9,
    )
    axes.plot(*[[body.min(), body.max()]] * 2, color="grey", lw=0.6, zorder=0)
    axes.set(xscale="log", yscale="log")
    bar = axes.figure.colorbar(dots, ax=axes, label=f"{label} (x: diverged)", extend="max")
    bar.set_ticks(ticks := [low, 1.5 * low, 2 * low, 3 * low], labels=[f"{t:.2g}" for t in ticks])
    bar.minorticks_off()
    return axes
