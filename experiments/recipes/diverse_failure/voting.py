"""A vote on a file of existing samples. No model is loaded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from centralized.diverse_failure.voting import leaders
from experiments.recipes.diverse_failure import report
from experiments.recipes.diverse_failure.samples import Sampled, read_samples
from experiments.recipes.post_training import figures
from experiments.recipes.post_training.recipe import READING
from fedlab.core.findings import Table
from fedlab.jobs.recipes.notes import noting_warnings
from fedlab.jobs.recipes.recipe import Outcome, Recipe
from fedlab.jobs.recipes.work import Work
from fedlab.report import plots
from fedlab.support.errors import InputError, listing
from fedlab.support.spreadsheets import csv_text


class Voting(Recipe):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        keys, votes = config.data, config.method.votes
        if keys.path:
            raise InputError("Give data.path to train, or data.samples_file to vote, but not both.")
        used = {f"data.{key}" for key in ("samples_file", "columns", *READING)}
        used |= {"method.votes", "method.anti_weight", "out", "workers"}
        self.note_unused("data.samples_file is only voted on", *config.changed_keys() - used)
        with noting_warnings(self.notes):
            self.sampled, self.columns = read_samples(Path(keys.samples_file), keys)
        counts = [len(each.answers) for each in self.sampled]
        self.k = votes or min(counts)
        if self.k > min(counts):
            raise InputError(f"method.votes is {votes}, but a question has {min(counts)} samples.")
        if min(counts) < max(counts):
            self.notes.append(f"The questions have {min(counts)} to {max(counts)} samples.")

    def run(self, work: Work) -> Outcome:
        weight = self.config.method.anti_weight
        work.write("votes.csv", votes_csv(self.sampled, weight))
        return outcome(self.sampled, self.columns, self.k, weight)


def votes_csv(found: Sequence[Sampled], anti_weight: float) -> str:
    rows: list[list[Any]] = [["question", "vote", "votes", "samples", "tied", "answer"]]
    for each in found:
        top = leaders(each.answers, each.against, anti_weight)
        vote, votes = (top[0], each.answers.count(top[0])) if top else ("", 0)
        ties = " | ".join(top[1:])
        rows.append([each.question, vote, votes, len(each.answers), ties, each.gold or ""])
    return csv_text(rows)


def outcome(found: Sequence[Sampled], columns: list[str], k: int, anti_weight: float) -> Outcome:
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
        tables.append(report.anti_vote_table({"The samples": [part]}, k, anti_weight))
        metrics["anti_vote"] = report.anti_votes([part], k, anti_weight).mean()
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
