"""`compare --target`: the rounds, bytes and simulated time that it takes to reach a score."""

import math
from typing import Any

from fedlab.core.intervals import named_estimate
from fedlab.core.metrics import Metrics
from fedlab.support.errors import InputError
from fedlab.sweeps.grouping import Group
from fedlab.sweeps.pairing import higher_is_better


def require_comparable(groups: list[Group], metric: str, target: float) -> None:
    if higher_is_better(groups, metric) is None:
        raise InputError(f"--target: it is not known whether a high or a low {metric} is better.")
    if not all(metric in run.history[-1] for group in groups for run in group.runs.values()):
        raise InputError(f"--target needs a score of each round, which {metric} is not.")
    if not math.isfinite(target) or (metric.endswith("accuracy") and not 0 < target <= 1):
        raise InputError(f"--target {target:g} is no {metric}. Give a share, such as 0.8 for 80%.")


def costs(group: Group, metric: str, target: float) -> dict[str, Any]:
    """Return the means over seeds. Those of the lucky seeds alone would flatter, and are None."""
    sign = 1 if higher_is_better([group], metric) else -1
    found = [until(run.history, metric, target, sign) for run in group.runs.values()]
    reached = [rows for rows in found if rows]
    counted = reached if len(reached) == len(found) and not group.failed else []
    sent = [sum(row["bytes_up"] + row["bytes_down"] for row in rows) for rows in counted]
    times = [rows[-1]["simulated_seconds"] for rows in counted if "simulated_seconds" in rows[-1]]
    return (
        {"target": target, "reached": len(reached)}
        | named_estimate("rounds_to_target", list(map(len, counted)))
        | named_estimate("bytes_to_target", sent)
        | named_estimate("simulated_seconds_to_target", times)
    )


def until(rows: list[Metrics], metric: str, target: float, sign: int = 1) -> list[Metrics]:
    """Return the rows up to the first that reaches the target, or none if no row does."""
    hits = (
        n for n, row in enumerate(rows, 1) if metric in row and sign * (row[metric] - target) >= 0
    )
    return rows[: next(hits, 0)]
