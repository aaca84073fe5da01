"""A finished run and its predictions, as their caller sees them."""

import io
import platform
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.core.metrics import Metrics
from fedlab.report.scores import explanations, score_lines
from fedlab.runs import handed_out
from fedlab.runs.folder import RunFolder
from fedlab.runs.history import read_rows
from fedlab.support import units
from fedlab.support.errors import InputError, listing
from fedlab.support.spreadsheets import csv_text
from fedlab.support.versions import VERSION


@dataclass(frozen=True)
class Result:
    """A finished run."""

    folder: Path
    metrics: dict[str, float]  # of the last round, or under early stopping of the best one
    history: list[Metrics] = field(repr=False)  # the rows of metrics.jsonl
    summary: dict[str, Any] = field(repr=False)  # the content of summary.json

    @property
    def learnt(self) -> bool | None:
        """Whether the model clearly beats the trivial predictor, or None if that is unknown."""
        return self.summary.get("learnt")

    def state_dict(self, client: str | None = None) -> dict[str, Tensor]:
        """Return the trained weights for `load_state_dict`, or the personal ones of `client`."""
        names, path = (
            [each["name"] for each in self.summary.get("clients", ())],
            "model.safetensors",
        )
        if self.summary.get("personalised"):
            if str(client) not in names:
                raise InputError(f"Each client has its own model. Name one of {listing(names)}.")
            path = f"personal/client-{names.index(str(client))}.safetensors"
        if not (self.folder / path).exists():
            raise InputError(f"{self.folder} holds no {path}.")
        weights = safetensors.torch.load((self.folder / path).read_bytes())
        handed_out.remember(weights, self.folder)
        return weights


@dataclass(frozen=True)
class Predictions:
    rows: list[int] | list[str]  # each sample's row in its file, or its name
    values: NDArray[Any]  # for each sample a label as text, or numbers in the targets' units
    classes: list[str] = field(default_factory=list)  # or the names of several targets
    probabilities: NDArray[np.float64] | None = None  # [samples, classes]
    details: dict[str, list[Any]] = field(default_factory=dict)  # a method's further columns

    def to_csv(self) -> str:
        columns: dict[str, Any] = {"row": self.rows}
        if self.values.ndim == 1:
            columns["prediction"] = self.values.tolist()
        elif self.values.shape[1:] == (len(self.classes),):
            columns |= zip((f"prediction({c})" for c in self.classes), self.values.T.tolist())
        else:
            raise InputError(
                f"Each prediction is an array of shape {self.values.shape[1:]}, which fits no "
                "table. Save them with --out predictions.npz."
            )
        columns |= self.details
        if self.probabilities is not None:
            columns |= {f"p({c})": p for c, p in zip(self.classes, self.probabilities.T.tolist())}
        return csv_text([list(columns), *zip(*columns.values())])

    def to_npz(self) -> bytes:
        arrays: dict[str, Any] = {"row": self.rows, "prediction": self.values, **self.details}
        if self.probabilities is not None:
            arrays |= {"classes": self.classes, "probabilities": self.probabilities}
        np.savez_compressed(content := io.BytesIO(), **arrays)
        return content.getvalue()


def versions() -> dict[str, str]:
    ours = {"fedlab": VERSION, "python": platform.python_version()}
    return ours | {name: version(name) for name in ("torch", "flwr", "numpy")}


def read_result(folder: RunFolder) -> Result:
    summary = folder.read_summary()
    rows = read_rows(folder.path, summary["rounds"])
    return Result(folder.path.absolute(), summary["metrics"], rows, summary)


def result_text(result: Result) -> str:
    summary, report = result.summary, f"Report: {result.folder / 'report.html'}"
    if "tables" in summary:  # of a single-node method
        return "\n".join([summary["text"], "", *aligned(**summary["tables"][0]), "", report])
    personal = "personalised: each client's own model on its own test samples"
    whose = personal if summary["personalised"] else "global model"
    lines = [f"After round {summary['rounds']} ({whose}):"]
    if best := summary.get("best_round"):
        lines = [f"After round {best}, the best of {summary['rounds']} on validation ({whose}):"]
    up, down = units.size(summary["bytes_up"]), units.size(summary["bytes_down"])
    scores = [*score_lines(summary), ("traffic", f"{up} up, {down} down", "")]
    width = max(21, *(len(name) for name, _, _ in scores))
    for name, value, beside in scores:
        lines.append(f"  {name:<{width}} {value}" + f"  ({beside})" * bool(beside))
    return "\n".join([*lines, *explanations(summary), report])


def aligned(title: str, columns: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(columns, *rows)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (columns, *rows))
    return [f"{title}:", *(f"  {line}" for line in lines)]
