"""Lays out a comparison: a row for each setting, or methods against the values of one key."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fedlab.core.intervals import half_width
from fedlab.support import units
from fedlab.support.errors import InputError, listing, suggest
from fedlab.sweeps import pairing
from fedlab.sweeps.grouping import Group, identity, matches
from fedlab.sweeps.labels import title
from fedlab.sweeps.tables import Table

Row = dict[str, Any]
_USUAL = (
    *("seeds", "failed", "unfinished", "score", "trivial", "balanced", "difference", "worst"),
    *("privacy", "traffic", "seconds", "simulated", "reached", "rounds_to_target"),
    *("traffic_to_target", "time_to_target"),
)
_PERCENT = ("accuracy", "backdoor_success")
_EXPLAINED = {
    "difference": "A difference is taken seed by seed, on the same samples.",
    "worst": "The worst client is each run's own; the one that is worst most often is named.",
    "trivial": "Trivial is the score of a predictor that ignores its input.",
    "reached": (
        "A cost to the target is that up to the first scored round that reaches it, and is given "
        "only if every seed does."
    ),
    "balanced": "Balanced is the mean of the classes' accuracies.",
}


@dataclass(frozen=True)
class Layout:
    groups: list[Group]
    rows: list[Row]  # as in compare.csv
    words: list[list[str]]  # of each row's label
    tuned: Sequence[str]  # the keys that were chosen on validation data
    metric: str
    notes: list[str]

    def titles(self) -> list[str]:
        return [title(self.without(n, self.tuned)) + self.mark(n) for n in range(len(self.rows))]

    def by_setting(self, wanted: Sequence[str]) -> Table:
        """A column of failed or unfinished runs is never left out."""
        known = self._columns()
        known |= {
            name: self._metric_column(name, list(known)) for name in wanted if name not in known
        }
        names = dict.fromkeys([*wanted, "failed", "unfinished"] if wanted else _USUAL)
        shown = {name: known[name] for name in names if any(known[name][1])}
        empty = listing(name for name in wanted if name not in {*shown, "failed", "unfinished"})
        notes = self.notes + [f"No row has a value in these columns: {empty}."] * bool(empty)
        best = {
            (row, column)
            for column, name in enumerate(shown, 1)
            for row, leads in enumerate(
                pairing.best(self.groups, self.metric if name == "score" else name)
            )
            if leads
        }
        labels = [row["setting"] + self.mark(n) for n, row in enumerate(self.rows)]
        cells = [list(row) for row in zip(labels, *(own for _, own in shown.values()))]
        header = ["Setting", *(heading for heading, _ in shown.values())]
        return Table(header, cells, self.caption(list(shown)), notes, self.titles(), best)

    def across(self, key: str) -> Table:
        settings = {name: None for group in self.groups for name in group.settings}
        if (key := f"{key}.name" if f"{key}.name" in settings else key) not in settings:
            raise InputError(f"--across {key} is no key of these runs.{suggest(key, settings)}")
        if key == "method.name" or matches(key, self.tuned):
            raise InputError(
                f"--across needs a key that is neither the method nor tuned, unlike {key}."
            )
        short, scores = key.removesuffix(".name"), self._columns()["score"][1]
        values = [group.settings.get(key) for group in self.groups]
        is_ordered = all(type(value) in (int, float) for value in values)
        texts = [v if isinstance(v, str) else "" if v is None else identity(v) for v in values]
        columns = list(dict.fromkeys(sorted(texts, key=float) if is_ordered else texts))
        lines, best = dict[tuple[str, str], list[str]](), set[tuple[int, int]]()
        for n, leads in enumerate(pairing.best(self.groups, self.metric)):
            words, row = self.without(n, [*self.tuned, short]), self.rows[n]
            name = " ".join(words) + self.mark(n), title(words) + self.mark(n)
            line, column = lines.setdefault(name, [""] * len(columns)), columns.index(texts[n])
            if line[column]:
                raise InputError(f"Several rows are {name[0]} with {short}={texts[n]}.")
            lost = row["failed"] + row["unfinished"]
            line[column] = scores[n] + f" ({row['seeds']} of {row['seeds'] + lost} seeds)" * bool(
                lost
            )
            best |= {(list(lines).index(name), column + 1)} if leads else set()
        header = ["Method", *(f"{short}={text}" if text else f"no {short}" for text in columns)]
        caption = f"The score is {heading_of(self.metric)}. {self.caption([])}"
        cells = [[name, *line] for (name, _), line in lines.items()]
        return Table(header, cells, caption, self.notes, [each for _, each in lines], best)

    def without(self, row: int, keys: Sequence[str]) -> list[str]:
        method, *others = self.words[row]
        return [method, *(word for word in others if not matches(word.partition("=")[0], keys))]

    def mark(self, row: int) -> str:
        return " †" * self.rows[row]["personalised"]

    def caption(self, shown: list[str]) -> str:
        counts = " or ".join(map(str, sorted({row["seeds"] for row in self.rows})))
        seeds = "seeds" if "seeds" in shown else f"{counts} seed{'s' * (counts != '1')}"
        sentences = [f"Last round's scores: means over {seeds}, with 95% Student intervals."]
        sentences += ["Settings were chosen on validation data."] * bool(self.tuned)
        sentences += [text for name, text in _EXPLAINED.items() if name in shown]
        if any(row["personalised"] for row in self.rows):
            sentences.append(
                "† Each client's own model on its own test samples, which does not compare with "
                "a global model's score."
            )
        return " ".join(sentences)

    def _metric_column(self, name: str, others: list[str]) -> tuple[str, list[str]]:
        if not any(group.has(name) for group in self.groups):
            metrics = [each for group in self.groups for each in group.first.metrics]
            raise InputError(
                f"--columns: there is no column or metric {name}.{suggest(name, others + metrics)} "
                f"The columns are {listing(others, 20)}."
            )
        found = (group.scores(name) if group.has(name) else None for group in self.groups)
        return heading_of(name), [
            ""
            if v is None
            else score_text(name, v.mean(), float(half_width(v)) if len(v) > 1 else None)
            for v in found
        ]

    def _columns(self) -> dict[str, tuple[str, list[str]]]:
        rows = self.rows
        baselines = {row["baseline"] for row in rows if row["pairs"]}

        def estimate(row: Row, name: str, sign: str = "") -> str:
            return score_text(self.metric, row[name], row.get(f"{name}_interval"), sign)

        def difference(row: Row) -> str:
            fewer = f" ({row['pairs']} pairs)" if 0 < row["pairs"] < row["seeds"] else ""
            is_base = row["setting"] in baselines and not row["pairs"]
            named = f" (from {row['baseline']})" * (len(baselines) > 1 and row["pairs"] > 0)
            return "baseline" if is_base else estimate(row, "difference", "+") + fewer + named

        def count(row: Row, name: str) -> str:
            started = row["seeds"] + row["failed"] + row["unfinished"]
            return f"{row[name]} of {started}" if row[name] else ""

        def privacy(row: Row) -> str:
            epsilon = row["epsilon"]  # rounded up, so that it still holds
            return "" if epsilon is None else f"{math.ceil(100 * epsilon) / 100}, {row['delta']:g}"

        def worst(row: Row) -> str:
            name = row["most_often_worst"]
            return (
                ""
                if name is None
                else f"{estimate(row, 'worst_client')} ({'client ' * name.isdigit()}{name})"
            )

        def cost(row: Row, name: str, written: Callable[[float], str]) -> str:
            if row.get(name) is None:
                return ""
            spread = row.get(f"{name}_interval")
            return written(row[name]) + ("" if spread is None else f" ± {written(spread)}")

        def reached(row: Row) -> str:
            started = row["seeds"] + row["failed"] + row["unfinished"]
            return f"{row['reached']} of {started}" if "reached" in row else ""

        plain = "{:,.1f}".format
        cells: dict[str, tuple[str, Callable[[Row], str]]] = {
            "seeds": ("Seeds", lambda row: str(row["seeds"])),
            "failed": ("Failed", lambda row: count(row, "failed")),
            "unfinished": ("Unfinished", lambda row: count(row, "unfinished")),
            "score": (heading_of(self.metric), lambda row: estimate(row, "mean")),
            "trivial": ("Trivial", lambda row: estimate(row, "trivial")),
            "balanced": ("Balanced", lambda row: estimate(row, "balanced_accuracy")),
            "difference": ("Paired difference", lambda row: difference(row) * (len(rows) > 1)),
            "worst": ("Worst client", worst),
            "privacy": ("epsilon, delta", privacy),
            "traffic": (
                "Traffic",
                lambda row: units.size(row["bytes"]) * any(r["bytes"] for r in rows),
            ),
            "seconds": ("Seconds", lambda row: f"{row['seconds']:.1f}"),
            "simulated": ("Simulated seconds", lambda row: cost(row, "simulated_seconds", plain)),
            "reached": (f"Seeds that reach {rows[0].get('target')}", reached),
            "rounds_to_target": ("Rounds to it", lambda row: cost(row, "rounds_to_target", plain)),
            "traffic_to_target": (
                "Traffic to it",
                lambda row: cost(row, "bytes_to_target", units.size),
            ),
            "time_to_target": (
                "Simulated seconds to it",
                lambda row: cost(row, "simulated_seconds_to_target", plain),
            ),
        }
        chosen = [
            " ".join(word for word in words if word not in self.without(n, self.tuned))
            for n, words in enumerate(self.words)
        ]
        columns = {
            name: (heading, list(map(cell, rows))) for name, (heading, cell) in cells.items()
        }
        return columns | {"chosen": ("Chosen", chosen)}


def heading_of(metric: str) -> str:
    return metric + ", %" * metric.endswith(_PERCENT)


def score_text(metric: str, value: float | None, interval: float | None, sign: str = "") -> str:
    scale, form = (100, ".2f") if metric.endswith(_PERCENT) else (1, "#.4g")
    spread = "" if interval is None else f" ± {scale * interval:{form}}"
    return "" if value is None else f"{scale * value:{sign}{form}}{spread}"
