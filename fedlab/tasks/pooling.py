"""An evaluation's scores, pooled and for each client."""

from collections.abc import Iterable

from fedlab.core.metrics import PARTIAL, Metrics, with_prefix
from fedlab.core.pictures import Picture
from fedlab.scoring.measure import Measure, Reports
from fedlab.scoring.measuring import WITHHELD
from fedlab.tasks.task import Task
from fedlab.tasks.totals import Totals


def pooled_scores(task: Task, totals: Totals) -> Metrics:
    metrics = Metrics()
    for split, prefix in (("test", ""), ("val", "val_")):
        if totals.scalar(f"{split}/samples").sum():
            scores = task.scores(totals, split) | _measured(task, totals, split)
            for name, value in scores.items():
                if not (prefix and "/" in name):  # a single class's score is for the test alone
                    metrics[with_prefix(prefix, name)] = value
    return metrics


def _measured(task: Task, totals: Totals, split: str) -> Metrics:
    scores = Metrics()
    for measure in task.measures:
        key = measure.key(split)
        if (reports := totals.reports(key)).by_client:
            coverage = PARTIAL if totals.scalar(f"{WITHHELD}/{key}").any() else ""
            for name, value in measure.scores(reports).items():
                scores[name if name.startswith(PARTIAL) else coverage + name] = value
    return scores


def scores_by_client(
    task: Task, totals: Totals, only: str | None = None
) -> dict[str, dict[int, float]]:
    """Return each score of the measures, or `only` one, for the clients on which it is defined."""
    found = {} if only else task.scores_by_client(totals)
    for measure in (each for each in task.measures if only is None or only in each.directions):
        key = measure.key("test")
        lacking = totals.senders(f"{WITHHELD}/{key}")
        for client, rows in totals.reports(key).by_client.items():
            scores = {} if client in lacking else measure.scores(Reports({client: rows}))
            for name in (name for name in measure.directions if name in scores):
                found.setdefault(name, {})[client] = scores[name]
    return found


def client_scores(task: Task, totals: Totals, clients: int) -> list[float | None]:
    """Return each client's `task.client_metric`."""
    if task.measures and not task.summed_scores:
        own = scores_by_client(task, totals, task.client_metric).get(task.client_metric, {})
        return [own.get(client) for client in range(clients)]
    return totals.by_client(f"test/{task.client_sum}", clients)


def explanations(task: Task, totals: Totals) -> list[str]:
    found = ((each, totals.reports(each.key("test"))) for each in task.measures)
    sentences = (measure.explanation(reports) for measure, reports in found if reports.by_client)
    return [sentence for sentence in sentences if sentence]


def pictures(measures: Iterable[Measure], totals: Totals) -> dict[str, Picture]:
    found: dict[str, Picture] = {}
    for measure in measures:
        if (reports := totals.reports(measure.key("test"))).by_client:
            found |= measure.pictures(reports)
    return found
