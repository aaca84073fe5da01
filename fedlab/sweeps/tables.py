"""A comparison as cells of text, and those as Markdown and LaTeX. Names stay text in each."""

import re
from dataclasses import dataclass
from typing import Any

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
    titles: list[str]  # the first column for a paper, with the methods' proper names
    best: set[tuple[int, int]]  # the rows and columns of the cells in bold

    def markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in (self.header, *self.cells))
        widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
        lines = [
            "| " + " | ".join(map(str.ljust, row, widths)) + " |"
            for row in (header, ["-" * width for width in widths], *rows)
        ]
        return "\n\n".join(["\n".join(lines), *map(_markdown, (self.caption, *self.notes))]) + "\n"

    def latex(self) -> str:
        def cell(text: str, is_best: bool) -> str:
            return rf"\textbf{{\boldmath {_latex(text)}}}" if is_best else _latex(text)

        rows = [
            [_latex(name), *(cell(text, (n, m) in self.best) for m, text in enumerate(row[1:], 1))]
            for n, (name, row) in enumerate(zip(self.titles, self.cells))
        ]
        header, *body = (" & ".join(row) + r" \\" for row in (map(_latex, self.header), *rows))
        bold = " Bold is the best mean of those that compare, however small its lead." * bool(
            self.best
        )
        lines = [
            *(r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table}", r"\centering"),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}}"),
            rf"\caption{{{_latex(self.caption + bold)}}}",
            r"\end{table}",
            *(f"% {_latex(note)}" for note in self.notes),  # for the author, not for the caption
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
