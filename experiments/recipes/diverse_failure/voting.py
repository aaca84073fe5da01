"""The report on a file of existing samples. No model is loaded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from centralized.diverse_failure.voting import leaders
from experiments.recipes.diverse_failure import report
from experiments.recipes.diverse_failure.samples import Sampled
from experiments.recipes.post_training import figures
from fedlab.errors import listing
from fedlab.findings import Table
from fedlab.recipes.recipe import Outcome
from fedlab.report import plots
from fedlab.spreadsheets import csv_text


def votes_csv(found: Sequence[Sampled], beta: float) -> str:
    rows: list[list[Any]] = [["question", "vote", "votes", "samples", "tied", "answer"]]
    for each in found:
        top = leaders(each.answers, each.against, beta)
        vote, votes = (top[0], each.answers.count(top[0])) if top else ("", 0)
        ties = " | ".join(top[1:])
        rows.append([each.question, vote, votes, len(each.answers), ties, each.gold or ""])
    return csv_text(rows)


def outcome(found: Sequence[Sampled], columns: list[str], k: int, beta: float) -> Outcome:
    samples = sum(len(each.answers) for each in found)
    opening = (
        f"{samples:,} samples of {len(found):,} questions, from {listing(columns)}; votes.csv has "
        "each vote."
    )
    if found[0].gold is None:
        return _without_answers(opening, found)
    part = {key: [getattr(each, key) for each in found] for key in ("answers", "against", "gold")}
    own = report.figures_of([part], k)
    tables = [report.figures_table({"The samples": own}, k)]
    metrics = report.metrics_of(own)
    if any(any(each.against) for each in found):
        tables.append(report.anti_vote_table({"The samples": [part]}, k, beta))
        metrics["anti_vote"] = report.anti_votes([part], k, beta).mean()
    charts = {"The size of the vote": report.by_size({"The samples": [part]}, k)}
    if all(len(each.answers) == len(columns) for each in found):
        hits = np.array([[answer == each.gold for answer in each.answers] for each in found]).T
        rows = [
            [
                name,
                figures.shown(right.astype(float)),
                figures.shown(own["majority"] - right, "+.3f"),
            ]
            for name, right in zip(columns, hits)
        ]
        tables.append(Table("Each column alone", ["Column", "Right", "The vote minus it"], rows))
        names, values = [*columns, f"a vote of {k}"], [*hits, own["majority"]]
        charts["Each column, and their vote"] = plots.bars(names, values, "accuracy")
    text = f"{opening} {report.TIES} Intervals are 95%, over the questions."
    return Outcome(text, metrics, tables, charts)


def _without_answers(opening: str, found: Sequence[Sampled]) -> Outcome:
    tops = [leaders(each.answers) for each in found]
    shares: dict[str, Any] = {
        "agreement": [
            each.answers.count(top[0]) / len(each.answers) if top else 0
            for each, top in zip(found, tops)
        ],
        "tied": [len(top) > 1 for top in tops],
        "unparsed": [each.answers.count(None) / len(each.answers) for each in found],
    }
    names = ["Samples that give the leading answer", "Votes that are tied", "Without an answer"]
    table = Table("Agreement", names, [[f"{np.mean(own):.3f}" for own in shares.values()]])
    text = f"{opening} The file has no right answers, so nothing is scored."
    return Outcome(text, {name: float(np.mean(own)) for name, own in shares.items()}, [table])
