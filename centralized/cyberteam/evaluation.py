"""The benchmark: one model, one strategy, and each task's metric."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from centralized.cyberteam.dataset import Record, records_from
from centralized.cyberteam.hunt import Hunt
from centralized.cyberteam.knowledge import KnowledgeBase
from centralized.cyberteam.labelled import identity
from centralized.cyberteam.metrics import (
    FALSE_ALARMS,
    Scorer,
    Similarity,
    Verifier,
    prediction_of,
    word_overlap,
)
from centralized.cyberteam.modules.offline import CONFIDENCE
from centralized.cyberteam.strategies import SHOTS, STRATEGIES, OpenEnded
from centralized.cyberteam.workflow import Modules, Workflow
from centralized.language.chat_model import ChatModel
from centralized.language.progress import shown
from fedlab.support.errors import InputError, listing, suggest

Dataset = Iterable[Record | Mapping[str, Any]]


@dataclass(frozen=True)
class Evaluation:
    """A prediction and its scores for each record."""

    records: list[Record]
    predictions: list[Any]
    scores: list[dict[str, float]]

    @property
    def means(self) -> dict[int, dict[str, float]]:
        """The mean scores by task and by the metric's name, with false alarms last."""
        found: dict[int, dict[str, list[float]]] = {}
        for record, scores in zip(self.records, self.scores):
            for name, value in scores.items():
                found.setdefault(record.task, {}).setdefault(name, []).append(value)
        return {
            task: {name: fmean(own[name]) for name in sorted(own, key=FALSE_ALARMS.__eq__)}
            for task, own in sorted(found.items())
        }


def evaluate(
    llm: Any,
    dataset: Dataset,
    strategy: str = "standard",
    *,
    knowledge_base: KnowledgeBase | None = None,
    modules: Modules | None = None,
    examples: Dataset = (),
    similarity: Similarity = word_overlap,
    verifier: Verifier | None = None,
    sub_techniques: bool = True,
    confidence: float = CONFIDENCE,
    progress: bool = True,
) -> Evaluation:
    """Run the benchmark for one model and strategy, and score each record.

    A record is a dict with `task`, `input`, `gold` and optionally `id`. Few-shot strategies take
    the first of `examples`. No input of `dataset` is used as a shot, or kept among the knowledge
    base's labelled texts.
    """
    if not (records := records_from(dataset)):
        raise InputError("The dataset has no records.")
    knowledge = (knowledge_base or KnowledgeBase()).without(each.input for each in records)
    solver = solver_for(
        llm, strategy, knowledge, modules, records, records_from(examples), confidence
    )
    inputs = shown(list(tasks_by_input(records).items()), "Answering", progress)
    found = {text: solve(solver, text, tasks)[0] for text, tasks in inputs}
    predictions = [found[each.input][each.task] for each in records]
    scorer = Scorer(knowledge, similarity, verifier, sub_techniques)
    return Evaluation(records, predictions, list(map(scorer, records, predictions)))


def solver_for(
    llm: Any,
    strategy: str,
    knowledge: KnowledgeBase,
    modules: Modules | None,
    records: Sequence[Record],
    examples: Sequence[Record],
    confidence: float = CONFIDENCE,
) -> Workflow | OpenEnded:
    if strategy not in STRATEGIES:
        hint = suggest(str(strategy), STRATEGIES)
        raise InputError(f"strategy should be one of {listing(STRATEGIES)}.{hint}")
    if strategy == "standard":
        return Workflow(llm, knowledge, modules, confidence=confidence)
    if llm is None:
        raise InputError(f"The strategy {strategy} needs a model.")
    tested = {identity(text) for text in {each.input for each in records}}
    others = [each for each in examples if identity(each.input) not in tested]
    solver = OpenEnded(ChatModel.of(llm), strategy, others)
    for task in sorted({each.task for each in records}):
        if (count := len(solver.shots(task))) < SHOTS.get(strategy, 0):
            raise InputError(
                f"{strategy} needs {SHOTS[strategy]} examples of task {task} that are not being "
                f"scored, and has {count}."
            )
    return solver


def tasks_by_input(records: Iterable[Record]) -> dict[str, list[int]]:
    found: dict[str, set[int]] = {}
    for each in records:
        found.setdefault(each.input, set()).add(each.task)
    return {text: sorted(own) for text, own in found.items()}


def solve(
    solver: Workflow | OpenEnded, text: str, tasks: Sequence[int]
) -> tuple[dict[int, Any], Hunt | None]:
    """Return the predictions for one input, and its hunt if the solver is a workflow."""
    if isinstance(solver, OpenEnded):
        return {task: solver.answer(text, task) for task in tasks}, None
    hunt = solver.run(text, tasks)
    return {task: prediction_of(hunt[task], task) for task in tasks}, hunt
