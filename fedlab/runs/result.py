"""A finished run, as its caller sees it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedlab import units
from fedlab.metrics import Metrics
from fedlab.runs.folder import RunFolder
from fedlab.runs.history import read_rows


@dataclass(frozen=True)
class Result:
    """A finished run."""

    folder: Path
    metrics: dict[str, float]  # of the last round
    history: list[Metrics] = field(repr=False)  # the rows of metrics.jsonl
    summary: dict[str, Any] = field(repr=False)  # the content of summary.json


def read_result(folder: RunFolder) -> Result:
    summary = folder.read_summary()
    rows = read_rows(folder.path, summary["rounds"])
    return Result(folder.path.absolute(), summary["metrics"], rows, summary)


def result_text(result: Result) -> str:
    summary = result.summary
    personal = "personalised: each client's own model on its own test samples"
    whose = personal if summary["personalised"] else "global model"
    lines = [f"After round {summary['rounds']} ({whose}):"]
    for name, value in result.metrics.items():
        threat = f"  ({summary['attack']})" if name == "robust_accuracy" else ""
        lines.append(f"  {name:<21} {units.number(value)}{threat}")
    up, down = units.size(summary["bytes_up"]), units.size(summary["bytes_down"])
    lines.append(f"  {'traffic':<22}{up} up, {down} down")
    return "\n".join([*lines, f"Report: {result.folder / 'report.html'}"])
