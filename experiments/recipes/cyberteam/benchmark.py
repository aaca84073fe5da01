"""Labelled inputs under the workflow, under open-ended prompting and under the baselines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from centralized.cyberteam import STRATEGIES, TASKS, Evaluation, Hunt, KnowledgeBase, Workflow
from centralized.cyberteam.dataset import Record
from centralized.cyberteam.evaluation import solve, solver_for, tasks_by_input
from centralized.cyberteam.metrics import Scorer, Similarity, word_overlap
from centralized.cyberteam.strategies import SHOTS, OpenEnded
from centralized.cyberteam.workflow import Modules
from centralized.language import ChatModel, Encoder, LanguageModel
from experiments.recipes.cyberteam import baselines
from experiments.recipes.cyberteam.baselines import Predictions
from experiments.recipes.cyberteam.folds import Fold, folds_of
from experiments.recipes.cyberteam.inputs import with_mitigations
from experiments.recipes.cyberteam.results import Results
from experiments.recipes.pretrained import chunks
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.work import Work
from fedlab.models.loading import require_room
from fedlab.support import stored_json
from fedlab.support.errors import InputError, listing
from fedlab.support.user_code import load_function

Parts = Callable[[str, Mapping[Any, Callable[[], Any]]], dict[Any, Any]]
_OFFLINE, _INPUTS_IN_A_PART = "Workflow, offline", 500
_ARMS = ("Workflow, model", "Zero-shot", "5-shot", "10-shot", "Chain of thought", "Tree of thought")


def confidence_of(config: Any) -> float:
    """A run of release 0.1.0 never abstained, and its finished parts must match the rest."""
    return float(config.method.confidence) if config.protocol > 1 else 0


class Benchmark:
    def __init__(
        self,
        config: Any,
        records: list[Record],
        tasks: Sequence[int] | None,
        knowledge: KnowledgeBase,
        notes: list[str],
    ) -> None:
        self._config, self._notes, self._stream = config, notes, Stream.of(config.seed)
        self._confidence = confidence_of(config)
        path, labelled = config.data.responses, {each.task for each in records}
        self._stored = (
            baselines.stored_vectors(Path(path), records, config.data.encoding) if path else {}
        )
        if 26 in (tasks or ()) and 26 not in labelled:
            records = with_mitigations(records, knowledge)
            notes.append("Task 26 has weak labels: ATT&CK's mitigations of the gold techniques.")
        if missing := sorted({*(tasks or ())} - {each.task for each in records}):
            raise InputError(f"method.tasks names {listing(missing)}, which no label is for.")
        rng, scored = self._stream.child("folds").generator(), tasks or labelled
        folds = folds_of(records, knowledge, config.method.folds, config.data.inputs, rng)
        folds = [replace(f, test=[each for each in f.test if each.task in scored]) for f in folds]
        self._folds = [fold for fold in folds if fold.test]
        self.records = [each for fold in self._folds for each in fold.test]
        self._scorer = self._new_scorer(knowledge, {each.task for each in self.records})
        self._solvers: dict[str, list[Any]] = {}  # by arm, one for each fold

    def add_model(self, llm: ChatModel, strategies: Sequence[str], modules: Modules) -> None:
        for name in strategies:
            try:
                self._solvers[_ARMS[STRATEGIES.index(name)]] = [
                    solver_for(
                        llm, name, fold.knowledge, modules, fold.test, fold.train, self._confidence
                    )
                    for fold in self._folds
                ]
            except InputError as error:
                if name not in SHOTS or "method.strategies" in self._config.changed_keys():
                    raise
                self._notes.append(f"{error} It is left out.")

    def require_room(self, model: LanguageModel) -> None:
        """The workflow reads a long report in parts, and open-ended prompting reads it whole."""
        for arm, solvers in self._solvers.items():
            for solver, fold in zip(solvers, self._folds):
                if isinstance(solver, OpenEnded):
                    text = max((solver.context(r.input, r.task) for r in fold.test), key=len)
                    room = solver.replies_read * self._config.method.max_tokens
                    length = len(model.encode(model.chat(text))) + room
                    require_room(model.model, length, f"{arm}: a prompt with its replies")

    def run(
        self, work: Work, on_the_model: Parts, shown: set[str]
    ) -> tuple[Results, dict[str, Hunt]]:
        """Also the first workflow's hunts of the inputs `shown`."""
        offline = [
            Workflow(None, fold.knowledge, confidence=self._confidence) for fold in self._folds
        ]
        answers, hunts = {}, dict[str, Hunt]()
        for arm, solvers in (self._solvers | {_OFFLINE: offline}).items():
            parts = work.parts_here if arm == _OFFLINE else on_the_model
            answers[arm], own = self._solve(parts, arm, solvers, shown)
            hunts = hunts or own
        for name, baseline in baselines.fitting(self._folds).items():
            if self._config.method.baselines:
                answers[name] = self._baseline(work, name, baseline)
        answers |= {name: [own] * len(self._folds) for name, own in self._stored.items()}
        arms = {arm: found for arm, own in answers.items() if (found := self._scored(own)).records}
        lines = (
            {"arm": arm, "id": r.id, "task": r.task, "gold": r.gold, "answer": answer, **scores}
            for arm, own in arms.items()
            for r, answer, scores in zip(own.records, own.predictions, own.scores)
        )
        work.write("answers.jsonl", stored_json.lines(lines))
        return Results(arms, self._stream.child("bootstrap").generator()), hunts

    def _baseline(
        self, work: Work, name: str, baseline: Callable[[Fold, Scorer], Predictions]
    ) -> list[Predictions]:
        """A part holds its answers by their record's place, so that no input is stored."""

        def job(fold: Fold) -> list[tuple[int, Any]]:
            found, keys = baseline(fold, self._scorer), [(r.input, r.task) for r in fold.test]
            return [(place, found[key]) for place, key in enumerate(keys) if key in found]

        parts = work.parts_here(name, {n: partial(job, f) for n, f in enumerate(self._folds)})
        return [
            part  # as protocol 1 stored it
            if isinstance(part, dict)
            else {(fold.test[n].input, fold.test[n].task): answer for n, answer in part}
            for fold, part in zip(self._folds, parts.values())
        ]

    def _new_scorer(self, knowledge: KnowledgeBase, tasks: set[int]) -> Scorer:
        options, factory = self._config.method, self._config.verifier.factory
        verifier = load_function("verifier.factory", factory)() if factory else None
        if factory and not callable(verifier):
            raise InputError("verifier.factory should return a function (record, patch).")
        if not tasks:
            raise InputError("No chosen input has a label for method.tasks. Raise data.inputs.")
        if 28 in tasks and not verifier:
            if tasks == {28}:
                raise InputError("Task 28 can only be scored with verifier.factory.")
            self._notes.append("Task 28 is not scored: that needs verifier.factory.")
        similarity: Similarity = word_overlap
        if (encoder := self._config.encoder).source:
            similarity = Encoder(encoder.source, encoder.layer, self._config.device).bertscore
            self._notes.append(f"Sim is BERTScore with {encoder.source}.")
        elif any(TASKS[task].metric == "Sim" for task in tasks):
            self._notes.append("Sim is the overlap of words. For BERTScore, set encoder.source.")
        return Scorer(
            knowledge, similarity, verifier, options.sub_techniques, self._config.protocol == 1
        )

    def _solve(
        self, parts: Parts, arm: str, solvers: list[Any], shown: set[str]
    ) -> tuple[list[Predictions], dict[str, Hunt]]:
        def job(solver: Any, inputs: Sequence[tuple[str, list[int]]]) -> list[Any]:
            found = ((text, *solve(solver, text, tasks)) for text, tasks in inputs)
            return [(own, h.as_dict() if h and t in shown else None) for t, own, h in found]

        size = _INPUTS_IN_A_PART if arm == _OFFLINE else 1
        inputs = {
            (number, start): own
            for number, fold in enumerate(self._folds)
            for start, own in chunks(list(tasks_by_input(fold.test).items()), size).items()
        }
        jobs = {key: partial(job, solvers[key[0]], own) for key, own in inputs.items()}
        predictions, hunts = [Predictions() for _ in self._folds], dict[str, Hunt]()
        for (number, start), part in parts(arm, jobs).items():
            # A part of protocol 1 has its text first.
            for (text, _), (*_, answers, hunt) in zip(inputs[number, start], part):
                predictions[number] |= {(text, task): answer for task, answer in answers.items()}
                hunts |= {text: Hunt.from_dict(hunt)} if hunt else {}
        return predictions, hunts

    def _scored(self, answers: list[dict[Any, Any]]) -> Evaluation:
        """An answer is to an input, or if it was stored, to one record of that input."""
        pairs = [
            (each, own.get((each.id, each.input, each.task), own[each.input, each.task]))
            for fold, own in zip(self._folds, answers)
            for each in fold.test
            if (each.input, each.task) in own
        ]
        records, predictions = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        return Evaluation(records, predictions, list(map(self._scorer, records, predictions)))
