"""A comparison as cells of text, and those as Markdown and LaTeX. Names stay text in each."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

from fedlab.support import units
from fedlab.support.spreadsheets import csv_text

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after the end of a row, these two would be read as its options
    "*": "{*}",
    "-": "-{}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    cells: list[list[str]]
    caption: str
    notes: list[str]

    @classmethod
    def of(cls, rows: list[dict[str, Any]], metric: str, notes: list[str]) -> Self:
        percent = metric.endswith("accuracy")
        baselines = {row["baseline"] for row in rows if row["pairs"]}

        def estimate(row: dict[str, Any], name: str, sign: str = "") -> str:
            scale, form = (100, ".2f") if percent else (1, "#.4g")
            value, interval = row[name], row.get(f"{name}_interval")
            if value is None:
                return ""
            spread = "" if interval is None else f" ± {scale * interval:{form}}"
            return f"{scale * value:{sign}{form}}{spread}"

        def difference(row: dict[str, Any]) -> str:
            fewer = f" ({row['pairs']} pairs)" if 0 < row["pairs"] < row["seeds"] else ""
            is_base = row["setting"] in baselines and not row["pairs"]
            named = f" (from {row['baseline']})" * (len(baselines) > 1 and row["pairs"] > 0)
            return "baseline" if is_base else estimate(row, "difference", "+") + fewer + named

        def count(row: dict[str, Any], name: str) -> str:
            started = row["seeds"] + row["failed"] + row["unfinished"]
            return f"{row[name]} of {started}" if row[name] else ""

        def privacy(row: dict[str, Any]) -> str:
            epsilon = row["epsilon"]  # rounded up, so that it still holds
            return "" if epsilon is None else f"{math.ceil(100 * epsilon) / 100}, {row['delta']:g}"

        def worst(row: dict[str, Any]) -> str:
            name = row["most_often_worst"]
            return "" if name is None else f"{estimate(row, 'worst_client')} ({name})"

        columns = {
            "Setting": [row["setting"] + " †" * row["personalised"] for row in rows],
            "Seeds": [str(row["seeds"]) for row in rows],
            "Failed": [count(row, "failed") for row in rows],
            "Unfinished": [count(row, "unfinished") for row in rows],
            metric + ", %" * percent: [estimate(row, "mean") for row in rows],
            "Trivial": [estimate(row, "trivial") for row in rows],
            "Balanced": [estimate(row, "balanced_accuracy") for row in rows],
            "Paired difference": [difference(row) * (len(rows) > 1) for row in rows],
            "Worst client": [worst(row) for row in rows],
            "epsilon, delta": [privacy(row) for row in rows],
            "Traffic": [units.size(row["bytes"]) * any(r["bytes"] for r in rows) for row in rows],
            "Seconds": [f"{row['seconds']:.1f}" for row in rows],
        }
        columns = {name: cells for name, cells in columns.items() if any(cells)}
        caption = (
            "Last round's scores: means over seeds, with 95% Student intervals. Any difference is "
            "taken seed by seed, on the same samples. The worst client is each run's own; the one "
            "that is worst most often is named."
        )
        if "Trivial" in columns:
            caption += " Trivial is the score of a predictor that ignores its input."
        if "Balanced" in columns:
            caption += " Balanced is the mean of the classes' accuracies."
        if any(row["personalised"] for row in rows):
            caption += (
                " † Each client's own model on its own test samples, which does not compare with "
                "a global model's score."
            )
        return cls(list(columns), [list(row) for row in zip(*columns.values())], caption, notes)

    def markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in (self.header, *self.cells))
        widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
        lines = [
            "| " + " | ".join(map(str.ljust, row, widths)) + " |"
            for row in (header, ["-" * width for width in widths], *rows)
        ]
        return "\n\n".join(["\n".join(lines), *map(_markdown, (self.caption, *self.notes))]) + "\n"

    def latex(self) -> str:
        header, *rows = (
            " & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.cells)
        )
        lines = [
            *(r"\begin{table}", r"\centering"),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%  needs graphicx",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}}"),
            rf"\caption{{{_latex(' '.join([self.caption, *self.notes]))}}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def as_csv(rows: list[dict[str, Any]]) -> str:
    return csv_text([list(rows[0]), *(list(row.values()) for row in rows)])


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown(text: str) -> str:
    # An underscore within a word means nothing, and keys are full of them.
    special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)"
    return re.sub(special, r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in _one_line(text))
    return re.sub(r"^-\{\}(?=\d)", "$-$", escaped)
