"""A finished run and its predictions, as their caller sees them."""

import platform
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fedlab
from fedlab import units
from fedlab.metrics import Metrics
from fedlab.runs.folder import RunFolder
from fedlab.runs.history import read_rows
from fedlab.spreadsheets import csv_text


@dataclass(frozen=True)
class Result:
    """A finished run."""

    folder: Path
    metrics: dict[str, float]  # of the last round
    history: list[Metrics] = field(repr=False)  # the rows of metrics.jsonl
    summary: dict[str, Any] = field(repr=False)  # the content of summary.json


@dataclass(frozen=True)
class Predictions:
    rows: list[int] | list[str]  # each sample's row in its file, or its name
    values: NDArray[Any]  # labels as text, or numbers in the target's units
    classes: list[str] = field(default_factory=list)
    probabilities: NDArray[np.float64] | None = None  # [samples, classes]
    details: dict[str, list[Any]] = field(default_factory=dict)  # a method's further columns

    def to_csv(self) -> str:
        columns = {"row": self.rows, "prediction": self.values.tolist(), **self.details}
        if self.probabilities is not None:
            columns |= {f"p({c})": p for c, p in zip(self.classes, self.probabilities.T.tolist())}
        return csv_text([list(columns), *zip(*columns.values())])


def versions() -> dict[str, str]:
    ours = {"fedlab": fedlab.__version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in ("torch", "flwr", "numpy")}


def read_result(folder: RunFolder) -> Result:
    summary = folder.read_summary()
    rows = read_rows(folder.path, summary["rounds"])
    return Result(folder.path.absolute(), summary["metrics"], rows, summary)


def result_text(result: Result) -> str:
    summary, report = result.summary, f"Report: {result.folder / 'report.html'}"
    if "tables" in summary:  # of a single-node method
        return "\n".join([summary["text"], "", *_aligned(**summary["tables"][0]), "", report])
    personal = "personalised: each client's own model on its own test samples"
    whose = personal if summary["personalised"] else "global model"
    lines = [f"After round {summary['rounds']} ({whose}):"]
    for name, value in result.metrics.items():
        threat = f"  ({summary['attack']})" if name == "robust_accuracy" else ""
        lines.append(f"  {name:<21} {units.number(value)}{threat}")
    up, down = units.size(summary["bytes_up"]), units.size(summary["bytes_down"])
    lines.append(f"  {'traffic':<22}{up} up, {down} down")
    return "\n".join([*lines, report])


def _aligned(title: str, columns: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(columns, *rows)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (columns, *rows))
    return [f"{title}:", *(f"  {line}" for line in lines)]
