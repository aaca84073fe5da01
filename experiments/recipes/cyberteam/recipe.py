"""CyberTeam on reports: their findings, and with labels the benchmark beside its baselines."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from centralized.cyberteam import (
    MODULES,
    STRATEGIES,
    TASKS,
    ChatModel,
    Encoder,
    Evaluation,
    Hunt,
    Server,
    Workflow,
)
from centralized.cyberteam.dataset import Record
from centralized.cyberteam.evaluation import solve, solver_for, tasks_by_input
from centralized.cyberteam.indicators import defanged
from centralized.cyberteam.metrics import Scorer, word_overlap
from centralized.cyberteam.modules.kinds import EXACT
from centralized.cyberteam.page import page_of
from centralized.cyberteam.strategies import SHOTS, OpenEnded
from centralized.cyberteam.tasks.table import number_of
from centralized.language.loading import require_fit
from experiments.recipes.cyberteam import baselines, inputs, pictures
from experiments.recipes.cyberteam.folds import Fold, folds_of
from experiments.recipes.cyberteam.results import LEAST_GROUPS, Results
from experiments.recipes.pretrained import PretrainedKeys, PretrainedRecipe, chunks, source_of
from fedlab import saving
from fedlab.config.schema import Count, Section
from fedlab.errors import InputError, RunError, listing
from fedlab.findings import Table
from fedlab.models.hub import Source
from fedlab.randomness import Stream
from fedlab.recipes.config import OwnFile
from fedlab.recipes.recipe import Outcome
from fedlab.recipes.work import Work
from fedlab.runs.result import Predictions
from fedlab.spreadsheets import csv_text
from fedlab.user_code import load_function

log = logging.getLogger("fedlab")
OFFLINE = "Workflow, offline"
_TITLES = dict(
    zip(
        STRATEGIES,
        (
            "Workflow, model",
            "Zero-shot",
            "5-shot",
            "10-shot",
            "Chain of thought",
            "Tree of thought",
        ),
    )
)
_ON_THE_PAGE, _OF_A_BENCHMARK = 50, 5  # reports
_INVENTED = (
    "The reports, the knowledge base and the labels are invented and model-labelled, and were "
    "written together with the offline rules. They show the workflow, and measure nothing."
)
_OF_A_MODEL = ("model.max_new_tokens", "method.modules", "method.strategies")


class Options(Section):
    tasks: list[str] = Field(default_factory=list)
    modules: list[str] = Field(default_factory=lambda: [n for n in MODULES if n not in EXACT])
    strategies: list[str] = Field(default_factory=lambda: [*STRATEGIES])
    baselines: bool = True
    folds: Count = Field(5, ge=2)
    sub_techniques: bool = True
    encoder: Source = None
    encoder_layer: Count | None = None


class ModelKeys(Section):
    source: Source = None
    server: str | None = None
    requests: Count = 8
    max_new_tokens: Count = 256


class VerifierKeys(Section):
    factory: OwnFile = None


class Hunting(PretrainedRecipe):
    writes = ("findings.html", "findings.json", "findings.csv", "answers.jsonl")

    class Keys(PretrainedKeys):
        method: Options
        data: inputs.DataKeys
        knowledge: inputs.KnowledgeKeys
        model: ModelKeys
        verifier: VerifierKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        data, options, self.stream = config.data, config.method, Stream.of(config.seed)
        self.tasks = sorted(set(map(number_of, options.tasks))) or None
        self.strategies = _among(options.strategies, STRATEGIES, "method.strategies")
        by_model = _among(options.modules, MODULES, "method.modules")
        self.modules = {name: "model" if name in by_model else "offline" for name in MODULES}
        found = (
            inputs.read_inputs(Path(data.path), data.sheet, self.notes)
            if data.path
            else inputs.samples()
        )
        self.knowledge = inputs.read_knowledge(config.knowledge, not data.path, self.notes)
        self.reports = dict(list(found.reports.items())[: data.inputs])
        self.is_labelled = bool(found.records)
        self.notes += [_INVENTED] * (not data.path)
        if self.is_labelled:
            self._prepare(found.records)
        self.llm = self._llm()
        if self.is_labelled:
            self.solvers = self._solvers()
            return
        keys = ("method.strategies", "method.baselines", "method.folds", "method.sub_techniques")
        self.note_unused(
            "there are no labels", *keys, "method.encoder", "verifier.factory", "data.responses"
        )

    def run(self, work: Work) -> Outcome:
        return self._benchmark(work) if self.is_labelled else self._hunt(work)

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        """With the run's model and knowledge base, and all of its labels."""
        recipe, notes = cls(config), list[str]()
        found = inputs.read_inputs(file, None, notes)
        reports = found.reports or {each.id: each.input for each in found.records}
        for note in notes:
            log.warning("%s", note)
        knowledge = recipe.knowledge
        if recipe.is_labelled and config.data.path:
            knowledge = Fold([], recipe.records, knowledge).knowledge
        workflow = Workflow(recipe.llm, knowledge, recipe.llm and recipe.modules)
        hunts = [workflow.run(text, [8, 25]) for text in reports.values()]
        details = {
            "vector": [hunt.vector or "" for hunt in hunts],
            "techniques": [" ".join(hunt.techniques) for hunt in hunts],
            "actors": [", ".join(each.label for each in hunt[8].findings) for hunt in hunts],
        }
        scores = np.array(["" if hunt.score is None else str(hunt.score) for hunt in hunts])
        return Predictions(list(reports), scores, details=details)

    def _prepare(self, records: list[Record]) -> None:
        config, options = self.config, self.config.method
        path = config.data.responses
        self.records = records
        self.stored = baselines.stored_vectors(Path(path), records) if path else {}
        labelled = {each.task for each in records}
        if 26 in (self.tasks or ()) and 26 not in labelled:
            records = inputs.with_mitigations(records, self.knowledge)
            self.notes.append(
                "Task 26 has weak labels: ATT&CK's mitigations of the gold techniques."
            )
        if missing := sorted({*(self.tasks or ())} - {each.task for each in records}):
            raise InputError(
                f"method.tasks names {listing(missing)}, for which there are no labels."
            )
        rng = self.stream.child("folds").generator()
        scored = self.tasks or labelled
        folds = folds_of(records, self.knowledge, options.folds, config.data.inputs, rng)
        folds = [replace(f, test=[each for each in f.test if each.task in scored]) for f in folds]
        self.folds = [fold for fold in folds if fold.test]
        tasks = {each.task for fold in self.folds for each in fold.test}
        verifier = (
            config.verifier.factory and load_function("verifier.factory", config.verifier.factory)()
        )
        if config.verifier.factory and not callable(verifier):
            raise InputError("verifier.factory should return a function (record, patch).")
        if not tasks - {28} and not (tasks and verifier):
            raise InputError("Nothing can be scored. Task 28 needs verifier.factory.")
        if 28 in tasks and not verifier:
            self.notes.append("Task 28 is not scored: that needs verifier.factory.")
        similarity: Any = word_overlap
        if options.encoder:
            similarity = Encoder(options.encoder, options.encoder_layer, config.device).bertscore
            self.notes.append(f"Sim is BERTScore with {options.encoder}.")
        elif any(TASKS[task].metric == "Sim" for task in tasks):
            self.notes.append(
                "Sim is the overlap of words, a stand-in for BERTScore: see method.encoder."
            )
        self.scorer = Scorer(self.knowledge, similarity, verifier, options.sub_techniques)

    def _llm(self) -> ChatModel | None:
        keys = self.config.model
        if not keys.server:
            self.note_unused("there is no model.server", "model.requests")
            if not keys.source:
                self.note_unused("there is no model.source", *_OF_A_MODEL)
            return keys.source and ChatModel(self.model, keys.max_new_tokens)
        server = Server(keys.server, source_of(self.config))
        try:
            server.reply("Say OK.", max_tokens=1)
        except RunError as error:
            raise InputError(str(error)) from None
        return ChatModel(server, keys.max_new_tokens)

    def _solvers(self) -> dict[str, list[Any]]:
        """By arm, one for each fold."""
        found: dict[str, list[Any]] = {}
        for name in self.strategies if self.llm else ():
            try:
                found[_TITLES[name]] = [
                    solver_for(self.llm, name, fold.knowledge, self.modules, fold.test, fold.train)
                    for fold in self.folds
                ]
            except InputError as error:
                if name not in SHOTS or "method.strategies" in self.config.changed_keys():
                    raise
                self.notes.append(f"{error} It is left out.")
        if self.llm and not self.config.model.server:
            for title, solvers in found.items():
                self._require_fit(title, solvers)
        return found | {OFFLINE: [Workflow(None, fold.knowledge) for fold in self.folds]}

    def _require_fit(self, title: str, solvers: list[Any]) -> None:
        """The workflow reads a long report in parts, and open-ended prompting reads it whole."""
        for solver, fold in zip(solvers, self.folds):
            if isinstance(solver, OpenEnded):
                texts = (solver.context(each.input, each.task) for each in fold.test)
                length = len(self.model.encode(self.model.chat(max(texts, key=len))))
                room = solver.replies_read * self.config.model.max_new_tokens
                require_fit(self.model.model, length + room, f"{title}: a prompt with its replies")

    def _parts(
        self, work: Work, stage: str, jobs: Mapping[Any, Callable[[], Any]]
    ) -> dict[Any, Any]:
        if stage == OFFLINE or not self.llm:
            return work.parts_here(stage, jobs)
        if self.config.model.server:
            return work.parts_waiting(stage, jobs, self.config.model.requests)
        return self.parts(work, stage, jobs)

    def _hunt(self, work: Work) -> Outcome:
        workflow = Workflow(self.llm, self.knowledge, self.llm and self.modules)

        def hunt(text: str) -> dict[str, Any]:
            return workflow.run(text, self.tasks).as_dict()

        done = self._parts(work, "Reports", {n: partial(hunt, t) for n, t in self.reports.items()})
        hunts = {name: Hunt.from_dict(own) for name, own in done.items()}
        text = (
            f"{len(hunts)} report{'s' * (len(hunts) > 1)}, read {self._by()}. findings.html shows "
            "each finding with its evidence."
        )
        count = sum(len(answer.findings) for own in hunts.values() for answer in own.values())
        charts = pictures.of_hunts(hunts, self.knowledge)
        return Outcome(text, {"findings": count}, [self._write(work, hunts)], charts)

    def _by(self) -> str:
        if not self.llm:
            return "offline"
        names = [name for name, by in self.modules.items() if by == "model"]
        return f"with {self.config.model.source} as {listing(names, 9) or 'no module'}"

    def _write(self, work: Work, hunts: dict[str, Hunt]) -> Table:
        shown = dict(list(hunts.items())[:_ON_THE_PAGE])
        cut = f"These are the first {len(shown)} reports. findings.json has all." * (shown != hunts)
        work.write("findings.html", page_of(shown, cut if self.config.data.path else _INVENTED))
        reports = [{"name": name} | hunt.as_dict() for name, hunt in hunts.items()]
        saving.save_json(work.folder / "findings.json", "list of hunts", {"reports": reports})
        rows = [
            [name, task, TASKS[task].name, *map(defanged, (each.value, each.label, each.detail))]
            + [" ".join(f"{start}..{end}" for start, end in each.spans)]
            for name, hunt in hunts.items()
            for task, answer in hunt.items()
            for each in answer.findings
        ]
        header = ["report", "task", "name", "value", "label", "detail", "spans"]
        work.write("findings.csv", csv_text([header, *rows]))

        def names(hunt: Hunt, task: int) -> str:
            return listing((each.label for each in hunt[task].findings), 3) if task in hunt else ""

        table = [
            [
                name,
                names(h, 8),
                names(h, 1),
                listing(h.techniques, 3),
                "" if h.score is None else str(h.score),
            ]
            for name, h in shown.items()
        ]
        printable = [["".join(filter(str.isprintable, cell)) for cell in row] for row in table]
        return Table("Findings", ["Report", "Actor", "Software", "Techniques", "CVSS"], printable)

    def _benchmark(self, work: Work) -> Outcome:
        records = [each for fold in self.folds for each in fold.test]
        named = self.reports or {f"Record {each.id}": each.input for each in records}
        shown = dict(list(named.items())[:_OF_A_BENCHMARK])
        answers, hunts = {}, dict[str, Any]()
        for arm, solvers in self.solvers.items():
            answers[arm], own = self._solve(work, arm, solvers, set(shown.values()))
            hunts = hunts or own
        if self.config.method.baselines:
            chosen = baselines.fitting(self.folds)
            jobs = {
                (name, number): partial(baseline, fold, self.scorer)
                for name, baseline in chosen.items()
                for number, fold in enumerate(self.folds)
            }
            done = work.parts_here("Baselines", jobs)
            answers |= {name: [done[name, n] for n in range(len(self.folds))] for name in chosen}
        answers |= {name: [own] * len(self.folds) for name, own in self.stored.items()}
        arms = {arm: self._scored(own) for arm, own in answers.items()}
        arms = {arm: own for arm, own in arms.items() if own.records}
        lines = (
            {"arm": arm, "id": r.id, "task": r.task, "gold": r.gold, "answer": answer, **scores}
            for arm, own in arms.items()
            for r, answer, scores in zip(own.records, own.predictions, own.scores)
        )
        work.write("answers.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
        results = Results(arms, self.stream.child("bootstrap").generator())
        hunts = {name: Hunt.from_dict(hunts[text]) for name, text in shown.items() if text in hunts}
        intervals = "Intervals are 95%, from resampling the groups."
        text = (
            f"{len({(r.group, r.input) for r in records}):,} inputs in {results.groups:,} groups, "
            f"read {self._by()}. Labels and shots come from the other groups only, in "
            f"{self.config.method.folds} folds. No answer counts as wrong. "
            f"{intervals if results.groups >= LEAST_GROUPS else 'They are too few for intervals.'} "
            f"findings.html shows the findings in {len(hunts)} of them."
        )
        charts = pictures.of_results(results)
        tables = [*results.tables(), self._write(work, hunts)]
        if self.reports:
            charts |= pictures.of_hunts(hunts, self.knowledge)
        return Outcome(text, results.metrics(), tables, charts)

    def _solve(
        self, work: Work, arm: str, solvers: list[Any], shown: set[str]
    ) -> tuple[list[baselines.Predictions], dict[str, Any]]:
        """Each fold's predictions, and the hunts of the inputs `shown`."""

        def job(solver: Any, own: list[tuple[str, list[int]]]) -> list[Any]:
            found = ((text, *solve(solver, text, tasks)) for text, tasks in own)
            return [
                (t, answers, hunt.as_dict() if hunt and t in shown else None)
                for t, answers, hunt in found
            ]

        size = 500 if arm == OFFLINE else 1
        jobs = {
            (number, start): partial(job, solver, own)
            for number, (solver, fold) in enumerate(zip(solvers, self.folds))
            for start, own in chunks(list(tasks_by_input(fold.test).items()), size).items()
        }
        predictions: list[baselines.Predictions] = [{} for _ in self.folds]
        hunts = {}
        for (number, _), part in self._parts(work, arm, jobs).items():
            for text, answers, hunt in part:
                predictions[number] |= {(text, task): answer for task, answer in answers.items()}
                hunts |= {text: hunt} if hunt else {}
        return predictions, hunts

    def _scored(self, answers: list[baselines.Predictions]) -> Evaluation:
        pairs = [
            (each, own[each.input, each.task])
            for fold, own in zip(self.folds, answers)
            for each in fold.test
            if (each.input, each.task) in own
        ]
        records, predictions = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        return Evaluation(records, predictions, list(map(self.scorer, records, predictions)))


def _among(names: list[str], known: Any, key: str) -> list[str]:
    """In the order of `known`, whatever their case."""
    given = [name.lower() for name in names]
    if wrong := [name for name in given if name not in map(str.lower, known)]:
        raise InputError(f"{key} has {wrong[0]}, and takes {listing(known, 9)}.")
    return [name for name in known if name.lower() in given]
