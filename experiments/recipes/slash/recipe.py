"""SLASH on yes-or-no questions, beside the unedited model and three other edits."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from centralized.arguments import defaults_of
from centralized.language.scoring import answer_log_probs
from centralized.slash import Plan, calibration, sawtooth, sharpen
from centralized.slash.attention import patched, shape_of, sharpened, sharpening
from centralized.slash.plan import Strength
from experiments.recipes.pretrained import ModelKeys, PretrainedKeys, PretrainedRecipe, chunks
from experiments.recipes.samples import ReportKeys, may_show_samples
from experiments.recipes.slash import pictures, questions
from fedlab.config.schema import Count, Inside, OneOrMore, Section
from fedlab.core import ranking
from fedlab.core.findings import Table
from fedlab.core.intervals import with_interval
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.notes import noting_warnings
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.jobs.recipes.work import Work
from fedlab.models.loading import require_room
from fedlab.support.errors import InputError, listing
from fedlab.support.spreadsheets import csv_text

_PLAIN, _OURS, _OTHER_COLUMN = "Unedited", "SLASH", "The column after the sink"
_FIXED, _CALIBRATION_GRAPHS, _GRAPHS_IN_A_PART = Plan.gamma, 10, 8
Gammas = Annotated[tuple[Strength, ...], Field(min_length=1), OneOrMore]
_LIBRARY = defaults_of(calibration.calibrate)


class Options(Section):
    granularity: calibration.Granularity = _LIBRARY.granularity
    gammas: Gammas = (0.2, 0.4, 0.6, 0.8, 1)
    tuning_share: Inside = 0.25
    batch_size: Count = _LIBRARY.batch_size
    baselines: bool = True


class Sharpening(PretrainedRecipe):
    writes = ("plan.json", "scores.csv")

    class Keys(PretrainedKeys):
        method: Options
        data: questions.DataKeys
        model: ModelKeys
        report: ReportKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.stream = Stream.of(config.seed)
        if not config.data.path:
            unused = (
                f"data.{key}" for key in ("label", "question", "directed", "sheet", "encoding")
            )
            self.note_unused("there is no data.path", *unused)
        rng = self.stream.child("data").generator()
        graphs = questions.read_graphs(config.data, rng, self.notes, config.protocol)
        cut = round(config.method.tuning_share * len(graphs))
        self.tuning, self.test = graphs[:cut], graphs[cut:]
        for name, own in (("tuning", self.tuning), ("test", self.test)):
            if len(own) < 2 or len({q.is_true for each in own for q in each}) < 2:
                raise InputError(
                    f"The {len(own)} graphs for {name} are too few to hold a Yes and a No. Graphs "
                    "that differ only in the names or the order of their nodes count as one. "
                    "Raise data.graphs, or change method.tuning_share."
                )
        for question in (q for each in graphs for q in each):
            length = len(self.model.encode(self.model.chat(question.prompt)))
            require_room(self.model.model, length + 1, f"The prompt for {question.text!r}")
        with sharpen(self.model, Plan({0: [0]})):  # which refuses what it does not support
            pass
        # Always random graphs: the choice needs long spans, which molecules lack, and no label.
        rng = self.stream.child("calibration").generator()
        prompts = [questions.random_graph(rng)[0].prompt for _ in range(_CALIBRATION_GRAPHS)]
        self.calibration = calibration.read_graphs(self.model, [*map(self.model.chat, prompts)])

    def run(self, work: Work) -> Outcome:
        options, (layers, heads) = self.config.method, shape_of(self.model.model)
        tables = self.each(
            work,
            "Calibration",
            lambda graph: calibration.measure(self.model, graph[0], graph[1], options.granularity),
            dict(enumerate(self.calibration)),
        )
        with noting_warnings(self.notes):
            plan = calibration.choose(np.mean(list(tables.values()), 0), heads)
        scores = self._tune(work, plan)
        plan = replace(plan, gamma=calibration.best_gamma(scores) if scores else options.gammas[0])
        plan.save(work.folder / "plan.json")

        arms: dict[str, Plan | None] = {_PLAIN: None, _OURS: plan}
        if plan.gamma == 1:  # the other edits would be no edits
            arms[f"SLASH at {_FIXED}"] = plan = replace(plan, gamma=_FIXED)
        if options.baselines:
            others = self.stream.child("layers").generator().permutation(layers).tolist()
            arms |= {
                "Every layer": Plan({n: list(range(heads)) for n in range(layers)}, plan.gamma),
                "As many random layers": Plan(dict(zip(others, plan.heads.values())), plan.gamma),
                _OTHER_COLUMN: plan,
            }
        margins = self._margins(work, "Questions", self.test, arms)
        view = self.parts(work, "Picture", {"view": partial(self._view, plan)})["view"]
        return self._outcome(work, arms, margins, scores, view)

    def _tune(self, work: Work, plan: Plan) -> dict[float, float]:
        """Return the balanced accuracy of each gamma that was tried on the tuning graphs."""
        right, scores = [q.is_true for each in self.tuning for q in each], dict[float, float]()
        trials = {f"{g:g}": replace(plan, gamma=g) for g in self.config.method.gammas}
        if len(trials) == 1:
            return scores
        while True:
            for name, trial in trials.items():
                margins = self._margins(work, "Tuning", self.tuning, {name: trial})[name]
                score = scores[trial.gamma] = calibration.balanced_accuracy(margins > 0, right)
                work.tell(f"at gamma {name}, balanced accuracy {score:.3f} on the tuning graphs")
            if self.config.protocol == 1 or (gamma := calibration.next_gamma(scores)) is None:
                return dict(sorted(scores.items()))
            trials = {f"{gamma:g}": replace(plan, gamma=gamma)}

    def _margins(self, work: Work, stage: str, graphs: Any, arms: Any) -> dict[str, Any]:
        """Return each arm's log P(Yes) - log P(No) for each question."""

        def job(arm: str, own: Any) -> Any:
            model, plan, prompts = self.model, arms[arm], [q.prompt for each in own for q in each]
            edit: Any = sharpen(model, plan) if plan and plan.gamma < 1 else nullcontext()
            if arm == _OTHER_COLUMN:
                cut = sharpening(model.model, plan)
                edit = patched(model.model, plan.heads, lambda n, p, sink: cut(n, p, sink + 1))
            with edit:
                answers, size = [("Yes", "No")] * len(prompts), self.config.method.batch_size
                return answer_log_probs(model, [*map(model.chat, prompts)], answers, size)

        parts = chunks(graphs, _GRAPHS_IN_A_PART)
        jobs = {(arm, at): partial(job, arm, own) for arm in arms for at, own in parts.items()}
        done = self.parts(work, stage, jobs)
        both = {arm: np.concatenate([done[arm, at] for at in parts]) for arm in arms}
        if _PLAIN in both and (mass := np.exp(both[_PLAIN]).sum(1).mean()) < 0.5:
            self.notes.append(f"Yes and No hold only {mass:.1%} of the model's probability.")
        return {arm: own @ [1, -1] for arm, own in both.items()}

    def _view(self, plan: Plan) -> dict[str, Any]:
        """Return the maps of the most concentrated chosen head, on the first calibration graph."""
        (tokens, spans), scores = self.calibration[0], plan.concentration
        cells = [(n, h) for n, own in plan.heads.items() for h in own if h < len(scores[n])]
        layer, head = max(cells, key=lambda cell: scores[cell[0]][cell[1]])
        shown = slice(None) if self.config.method.granularity == "layer" else slice(head, head + 1)

        def keep(n: int, maps: Tensor) -> Tensor | None:
            return maps[None, shown].float().cpu() if n == layer else None

        before = calibration.look(self.model, tokens, keep)[layer]
        both = [p[0].mean(0) for p in (before, sharpened(before, torch.zeros(1), plan.gamma))]
        within = slice(spans[0][0], spans[-1][1])
        halfway = [(start + end) // 2 for start, end in spans]
        moved = list(zip([within.start, *halfway], [*halfway, within.stop]))
        return {
            "layer": layer,
            "maps": [
                m[within, within].numpy() for m in (sawtooth.adjacency(spans, len(tokens)), *both)
            ],
            "sink": [float(m[within, 0].mean()) for m in both],
            "scores": [float(sawtooth.sawtooth_score(both[0], own)) for own in (spans, moved)],
        }

    def _scores_csv(self, asked: list[tuple[int, questions.Question]], margins: Any) -> str:
        columns: dict[str, Any] = {"graph": [number for number, _ in asked]}
        if self.config.data.path:
            columns["row"] = [q.row for _, q in asked]
        if may_show_samples(self.config):
            columns["question"] = [q.text for _, q in asked]
        columns |= {"answer": [int(q.is_true) for _, q in asked]} | margins
        return csv_text([list(columns), *zip(*columns.values())])

    def _outcome(self, work: Work, arms: Any, margins: Any, scores: Any, view: Any) -> Outcome:
        asked = [(number, q) for number, each in enumerate(self.test) for q in each]
        right, tasks = np.array([q.is_true for _, q in asked]), np.array([q.task for _, q in asked])
        weights = ranking.resamples(right, [number for number, _ in asked], self.config.seed)
        areas = {arm: ranking.auroc(own, right, weights) for arm, own in margins.items()}
        says_yes = {arm: np.heaviside(m, 0.5) for arm, m in margins.items()}  # a tie is half
        hits = {arm: weights @ np.abs(y - ~right) / weights.sum(1) for arm, y in says_yes.items()}
        rows = [
            [
                arm,
                f"{plan.gamma:g}" if plan else "",
                with_interval(areas[arm]),
                with_interval(areas[arm] - areas[_PLAIN], "+.3f") if plan else "",
                with_interval(hits[arm]),
                f"{says_yes[arm].mean():.2f}",
            ]
            for arm, plan in arms.items()
        ]
        # A model may read no more of a molecule than its size.
        by_size = ranking.auroc([-len(q.graph) for _, q in asked], right, weights)
        rows.append(["Yes for smaller graphs", "", with_interval(by_size), "", "", ""])
        rows.append(
            ["The commoner answer", "", "0.5", "", f"{max(right.mean(), 1 - right.mean()):.3f}", ""]
        )
        columns = ["Edit", "Gamma", "AUROC", "Minus unedited", "Accuracy", "Says Yes"]
        tables = [Table("Test questions", columns, rows)]
        if len(kinds := np.unique(tasks).tolist()) > 1:
            rows = [
                [
                    arm,
                    *(
                        with_interval(ranking.auroc(m, right, weights * (tasks == k)))
                        for k in kinds
                    ),
                ]
                for arm, m in margins.items()
            ]
            tables.append(Table("AUROC by task", ["Edit", *kinds], rows))
        if scores:
            row = ["Balanced accuracy", *(f"{score:.3f}" for score in scores.values())]
            tables.append(Table("Tuning", ["Gamma", *(f"{gamma:g}" for gamma in scores)], [row]))
        columns = ["C", "C, with the bounds moved half a span", "Sink's mass", "Sharpened"]
        row = [f"{value:.2f}" for value in (*view["scores"], *view["sink"])]
        tables.append(Table(f"Layer {view['layer']}, on one graph", columns, [row]))
        work.write("scores.csv", self._scores_csv(asked, margins))
        plan = arms[_OURS]
        text = (
            f"{self.model.name} on {len(asked)} questions about {len(self.test)} graphs, by "
            f"log P(Yes) - log P(No). {len(self.tuning)} other graphs are for choosing gamma, and "
            f"random ones chose where to sharpen: layer {listing(plan.heads, 40)}. Intervals "
            "are 95%, by a paired bootstrap over graphs."
        )
        metrics = {"auroc": areas[_OURS][0], "accuracy": hits[_OURS][0], "gamma": plan.gamma}
        charts = {
            f"Layer {view['layer']}, on the edges' tokens": pictures.maps(*view["maps"]),
            "The choice": pictures.choice(plan),
        }
        return Outcome(text, metrics | {"unedited_auroc": areas[_PLAIN][0]}, tables, charts)
