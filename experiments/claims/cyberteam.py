"""Claims about CyberTeam's graph of tasks, its CVSS scores and its offline modules.

Those with a `path` measure that file. Without one they use planted data, which tests the code only.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from centralized.cyberteam import MODULES, TASKS, Evaluation, KnowledgeBase, Workflow, evaluate
from centralized.cyberteam.dataset import Record, of_a_cve
from centralized.cyberteam.metrics import Scorer
from centralized.cyberteam.severity import METRICS, fields_in, metrics_of, score_of, vector_of
from centralized.cyberteam.tasks.table import in_order
from experiments.recipes.cyberteam import baselines, inputs
from experiments.recipes.cyberteam.folds import Fold, folds_of
from fedlab.config.schema import Count, Seed
from fedlab.readers import records
from fedlab.support.errors import InputError
from fedlab.verify import Evidence, claim, main

_LETTERS = {key: [label[0] for label in metric.labels] for key, metric in METRICS.items()}


def _by_the_standard(v: dict[str, str]) -> float:
    """Section 7 of the specification, before rounding."""
    changed = v["S"] == "C"
    iss = 1 - math.prod(1 - {"H": 0.56, "L": 0.22, "N": 0}[v[key]] for key in "CIA")
    impact = 7.52 * (iss - 0.029) - 3.25 * (iss - 0.02) ** 15 if changed else 6.42 * iss
    ease = 8.22 * math.prod(
        [
            {"N": 0.85, "A": 0.62, "L": 0.55, "P": 0.2}[v["AV"]],
            {"L": 0.77, "H": 0.44}[v["AC"]],
            {"N": 0.85, "L": 0.68 if changed else 0.62, "H": 0.5 if changed else 0.27}[v["PR"]],
            {"N": 0.85, "R": 0.62}[v["UI"]],
        ]
    )
    return 0 if impact <= 0 else min((1.08 if changed else 1) * (impact + ease), 10)


def _random_vectors(rng: np.random.Generator, count: int) -> list[dict[str, str]]:
    return [{key: str(rng.choice(own)) for key, own in _LETTERS.items()} for _ in range(count)]


def _score_from(workflow: Workflow, fields: dict[str, str]) -> float:
    given = {task: [f"{key}:{fields[key]}" for key in metrics_of(task)] for task in range(19, 25)}
    score = workflow.run("A flaw.", 25, given).score
    assert score is not None
    return score


@claim("theorem")
def graph_has_thirty_tasks_in_order(seed: Seed = 0) -> Evidence:
    """The stages have 9, 9, 7 and 5 tasks, the sample reports make them call all 9 modules, and
    all 30 run after what they need.
    """
    workflow = Workflow(None, KnowledgeBase.sample())
    hunts = [workflow.run(text) for text in inputs.samples().reports.values()]
    called = {call.module for hunt in hunts for answer in hunt.values() for call in answer.trace}
    needs = {number: task.needs for number, task in TASKS.items()}

    def in_their_turn(order: list[int]) -> int:
        return sum(set(needs[task]) <= set(order[:n]) for n, task in enumerate(order))

    later = int(np.random.default_rng(seed).choice(range(17, 31)))
    try:
        circular = in_their_turn(in_order(TASKS, needs | {1: (later,)}))
    except InputError:
        circular = 0
    counts = [*Counter(task.stage for task in TASKS.values()).values(), len(called & {*MODULES})]
    return Evidence(
        "count",
        [*counts, in_their_turn(list(hunts[0]))],
        low=[9, 9, 7, 5, 9, 30],
        high=[9, 9, 7, 5, 9, 30],
        control=[*counts, circular],
        control_name="with a back edge, which is refused",
        at=[*dict.fromkeys(task.stage for task in TASKS.values()), "modules", "in their turn"],
    )


@claim("theorem")
def scores_follow_the_standard(seed: Seed = 0) -> Evidence:
    """Two known vectors score 9.8 and 6.1, and all 2,592 score as the specification's formula says,
    rounded up.
    """
    workflow = Workflow(None, KnowledgeBase())
    known: Any = [
        (fields_in("AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H"), 9.8),
        (fields_in("AV:N/AC:L/PR:N/UI:R/S:C/C:L/I:L/A:N"), 6.1),
    ]
    every = [dict(zip(_LETTERS, own)) for own in itertools.product(*_LETTERS.values())]
    ours, exact = [score_of(vector_of(v)) for v in every], np.array([*map(_by_the_standard, every)])
    return Evidence(
        "largest difference",
        [
            *(abs(_score_from(workflow, fields) - score) for fields, score in known),
            np.abs(ours - np.ceil(np.round(exact * 1e5) / 1e4) / 10).max(),
        ],
        high=1e-9,
        control=[
            *(abs(round(_by_the_standard(fields), 1) - score) for fields, score in known),
            np.abs(ours - exact.round(1)).max(),
        ],
        control_name="ordinary rounding",
        at=["9.8", "6.1", "all"],
    )


@claim("theorem")
def severity_reads_what_it_needs(seed: Seed = 0, vectors: Count = 60) -> Evidence:
    """Given the gold answers to tasks 19 to 24, task 25 has no error."""
    rng, workflow = np.random.default_rng(seed), Workflow(None, KnowledgeBase())
    gold = _random_vectors(rng, vectors)
    truths = [math.ceil(round(_by_the_standard(v) * 1e5) / 1e4) / 10 for v in gold]

    def error(upstream: list[dict[str, str]]) -> float:
        return np.abs(np.subtract([_score_from(workflow, v) for v in upstream], truths)).mean()

    return Evidence(
        "mean absolute error",
        error(gold),
        high=1e-9,
        control=error([gold[index] for index in rng.permutation(vectors)]),
        control_name="the answers of other vulnerabilities",
    )


@claim("theorem")
def stored_vectors_have_their_error(seed: Seed = 0, path: str = "") -> Evidence:
    """In CTI-Bench's file of responses, ChatGPT-4 has the error that its authors give: 1.31.
    Without it, scores of 9.8, 6.1 and 7.5 taken for 6.1, 6.1 and 9.8 have an error of 2.
    """
    tails = ("N/S:U/C:H/I:H/A:H", "R/S:C/C:L/I:L/A:N", "N/S:U/C:N/I:N/A:H")
    gold = [f"AV:N/AC:L/PR:N/UI:{tail}" for tail in tails]
    said, expected = [gold[1], gold[1], gold[0]], 2.0
    if path:
        grid = records.read_records(Path(path), ["GT"])
        gold, said = records.texts_in(grid, "GT"), records.texts_in(grid, "ChatGPT-4")
        expected = 1.31
    cves, scorer = [of_a_cve("", "A flaw.", vector)[-1] for vector in gold], Scorer(KnowledgeBase())
    scores = [(own := fields_in(text)) and score_of(vector_of(own)) for text in said]

    def error(predicted: list[Any]) -> float:
        return Evaluation(cves, predicted, list(map(scorer, cves, predicted))).means[25]["MAE"]

    return Evidence(
        "mean absolute error",
        error(scores),
        low=expected - 0.005,
        high=expected + 0.005,
        control=error(scores[1:] + scores[:1]),
        control_name="the rows shifted by one",
    )


def _planted_words(rng: np.random.Generator, meant: list[str], noise: int) -> str:
    return " ".join(rng.permutation([*meant, *(f"w{n}" for n in rng.integers(0, 200, noise))]))


def _labelled(path: str, tasks: set[int]) -> list[Record]:
    found = [r for r in inputs.read_inputs(Path(path), None, []).records if r.task in tasks]
    if {each.task for each in found} != tasks:
        raise InputError(f"{path} has no labels for the tasks {sorted(tasks)}.")
    return found


def _across_folds(
    found: list[Record], attack: str, rng: np.random.Generator, read: Callable[[Any], list[float]]
) -> tuple[list[float], list[float]]:
    """Return the scores of the offline workflow and the commonest answer on five folds."""
    knowledge = KnowledgeBase.load(attack) if attack else KnowledgeBase()
    folds, scorer = folds_of(found, knowledge, 5, None, rng), Scorer(knowledge)

    def ours(fold: Fold) -> list[Any]:
        options: Any = {"knowledge_base": fold.knowledge, "confidence": 0, "progress": False}
        return evaluate(None, fold.test, **options).predictions

    def common(fold: Fold) -> list[Any]:
        answers = baselines.most_common(fold, scorer)
        return [answers[each.input, each.task] for each in fold.test]

    def measured(answer: Callable[[Fold], list[Any]]) -> list[float]:
        test, said = [r for f in folds for r in f.test], [a for f in folds for a in answer(f)]
        return read(Evaluation(test, said, list(map(scorer, test, said))).means)

    return measured(ours), measured(common)


@claim("empirical")
def cves_are_scored_from_their_words(seed: Seed = 0, path: str = "", rows: Count = 200) -> Evidence:
    """On five grouped folds of `path`'s CVEs, field accuracy is at least 0.83 and the score's error
    at most 1.1. Without a file, each planted description has a made-up word for each metric.
    """
    rng = np.random.default_rng(seed)
    if path:
        found = _labelled(path, set(range(19, 26)))
    else:
        found = [
            replace(each, id=str(number))
            for number, fields in enumerate(_random_vectors(rng, rows))
            for each in of_a_cve(
                "",
                _planted_words(rng, [f"{k}x{v}".lower() for k, v in fields.items()], 4),
                vector_of(fields),
            )
        ]

    def read(means: Any) -> list[float]:
        fields = [means[metric.task]["Acc"] for metric in METRICS.values()]
        return [float(np.mean(fields)), means[25]["MAE"]]

    ours, common = _across_folds(found, "", rng, read)
    return Evidence(
        "accuracy and error",
        ours,
        low=[0.83, 0],
        high=[1, 1.1],
        control=common,
        control_name="each metric's majority, and the median score",
        at=["field accuracy", "score error"],
    )


@claim("empirical")
def sentences_find_their_technique(
    seed: Seed = 0, path: str = "", attack: str = "", rows: Count = 300
) -> Evidence:
    """On five folds of `path`'s sentences, grouped by report, the first technique is right for at
    least 60% if it may not abstain. Without a file, each planted sentence has three of its
    technique's six made-up words.
    """
    rng = np.random.default_rng(seed)

    def planted(number: int, label: int) -> Record:
        text = _planted_words(rng, [f"t{label}x{n}" for n in rng.permutation(6)[:3]], 4)
        return Record(str(number), 18, text, [f"T{9000 + label}"], str(number // 10))

    labels = enumerate(rng.integers(0, 10, rows))
    found = _labelled(path, {18}) if path else [planted(n, label) for n, label in labels]
    ours, common = _across_folds(found, attack, rng, lambda means: [means[18]["Top-1"]])
    return Evidence(
        "top-1", ours, low=0.6, control=common, control_name="the most common technique"
    )


if __name__ == "__main__":
    main(__file__)
