"""What a workflow has to beat. Each gives a prediction by input and task, where it has one."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from centralized.cyberteam import TASKS, Workflow
from centralized.cyberteam.dataset import Record
from centralized.cyberteam.evaluation import solve, tasks_by_input
from centralized.cyberteam.facts import Example
from centralized.cyberteam.metrics import Scorer
from centralized.cyberteam.modules.classifiers import LEAST_VECTORS, vectoriser
from centralized.cyberteam.modules.retrieval import Index
from centralized.cyberteam.severity import fields_in, metrics_of, score_of, vector_of
from experiments.recipes.cyberteam.folds import Fold
from fedlab.readers import records
from fedlab.support.errors import InputError

Predictions = dict[tuple[str, int], Any]


def most_common(fold: Fold, scorer: Scorer) -> Predictions:
    """Predict the median score, each metric's majority label, or the ten most popular items."""
    answers: dict[int, Any] = {}
    for task in {each.task for each in fold.train}:
        golds, metric = [each.gold for each in fold.train if each.task == task], TASKS[task].metric
        # Silence earns nothing, so the answer is the most common of those that say something.
        golds = [gold for gold in golds if gold not in ("", [])] or golds
        if metric == "Dist":
            answers[task] = median(golds)
        elif metric == "Acc":
            answers[task] = [Counter(column).most_common(1)[0][0] for column in zip(*golds)]
        elif metric in ("F1", "Hit"):
            counts = Counter(item for gold in golds for item in scorer.normalised(gold, task))
            most = 10 if metric == "Hit" else round(counts.total() / len(golds))
            answers[task] = [item for item, _ in counts.most_common(most)]
        else:
            answers[task] = Counter(golds).most_common(1)[0][0]
    return {(each.input, each.task): answers.get(each.task) for each in fold.test}


def without_labels(fold: Fold, _: Scorer) -> Predictions:
    workflow = Workflow(None, fold.given, confidence=0)  # or it would abstain on nearly all
    return {
        (text, task): predicted
        for text, tasks in tasks_by_input(fold.test).items()
        for task, predicted in solve(workflow, text, tasks)[0].items()
    }


def ridge(fold: Fold, _: Scorer) -> Predictions:
    """Regress the score on the words. The penalty is chosen within the training folds."""
    from sklearn.linear_model import RidgeCV

    train, words = [each for each in fold.train if each.task == 25], vectoriser()
    x = words.fit_transform(each.input for each in train)
    fit = RidgeCV((0.01, 0.03, 0.1, 0.3, 1, 3, 10)).fit(x, [each.gold for each in train])
    texts = _inputs(fold, 25)
    return {
        (t, 25): float(s) for t, s in zip(texts, fit.predict(words.transform(texts)).clip(0, 10))
    }


def nearest_sentence(fold: Fold, _: Scorer) -> Predictions:
    return _nearest(Index(fold.sentences), fold)


def nearest_description(fold: Fold, _: Scorer) -> Predictions:
    """Predict the technique with the nearest description, among those that the labels use."""
    used = {fold.given.current(each.label) for each in fold.sentences}
    known = [own for id, own in fold.given.of("technique").items() if id in used]
    return _nearest(
        Index([Example(f"{own.name} {own.description}", own.id) for own in known]), fold
    )


def _nearest(index: Index, fold: Fold) -> Predictions:
    return {
        (t, 18): [hit.id for hit in index.search(t, 1, neighbours=1)] for t in _inputs(fold, 18)
    }


def linear_classifier(fold: Fold, _: Scorer) -> Predictions:
    """Predict with a linear SVM, which always names one of the techniques in its labels."""
    from sklearn.svm import LinearSVC

    (texts, labels), words = zip(*fold.sentences), vectoriser()
    fit, test = LinearSVC(random_state=0).fit(words.fit_transform(texts), labels), _inputs(fold, 18)
    return {(text, 18): [str(id)] for text, id in zip(test, fit.predict(words.transform(test)))}


def _inputs(fold: Fold, task: int) -> list[str]:
    return [each.input for each in fold.test if each.task == task]


def fitting(folds: Sequence[Fold]) -> dict[str, Callable[[Fold, Scorer], Predictions]]:
    """Return the baselines for which every fold has something to learn from and to score."""

    def all_have(task: int, learns: Callable[[Fold], bool]) -> bool:
        return all(_inputs(fold, task) and learns(fold) for fold in folds)

    scores = all_have(25, lambda f: sum(each.task == 25 for each in f.train) >= LEAST_VECTORS)
    labels = all_have(
        18, lambda f: len(f.sentences) >= 20 and len({s.label for s in f.sentences}) > 1
    )
    described = labels and all(fold.given.of("technique") for fold in folds)
    found = {
        "Workflow, without the labels": (without_labels, scores or described),
        "Ridge regression": (ridge, scores),
        "Linear classifier": (linear_classifier, labels),
        "Nearest labelled sentence": (nearest_sentence, labels),
        "Nearest ATT&CK description": (nearest_description, described),
        "Most common answer": (most_common, all(fold.train for fold in folds)),
    }
    return {name: baseline for name, (baseline, fits) in found.items() if fits}


def stored_vectors(
    path: Path, found: Sequence[Record], encoding: str | None
) -> dict[str, dict[Any, Any]]:
    """Read CTI-Bench's responses: a column GT and one for each model, in the CVEs' order.

    They are also keyed by the record's id, because two CVEs may share their description.
    """
    grid = records.read_records(path, ["GT"], None, encoding)
    cves = [each for each in found if each.task == 25]
    truths = [fields_in(str(cell)) for cell in grid.columns["gt"]]
    if [own and score_of(vector_of(own)) for own in truths] != [each.gold for each in cves]:
        raise InputError(f"The column GT of {path} should hold data.path's vectors, row for row.")
    stored: dict[str, dict[Any, Any]] = {}
    for name in [name for name in grid.columns if name != "gt"]:
        own = stored[f"Stored: {name}"] = {}
        for each, cell in zip(cves, grid.columns[name]):
            fields = fields_in(str(cell))
            answers: dict[int, Any] = {25: fields and score_of(vector_of(fields))}
            for task in range(19, 25):
                answers[task] = fields and [f"{k}:{fields[k]}" for k in metrics_of(task)]
            for task, answer in answers.items():
                own[each.input, task] = own[each.id, each.input, task] = answer
    return stored
