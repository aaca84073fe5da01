"""What the benchmarks share: their arguments, their figures, and the check of the weights."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from experiments.benchmarks.workloads import Workload

FEDLAB = (sys.executable, "-m", "fedlab")
# As shares of the distance trained. pfl holds its updates in float32 whatever the model's type.
# In float32, rounding switches a few ReLUs and pools, and training then widens the gap.
TOLERANCES = {"float64": 1e-5, "float32": 0.05}
_MOST_ACCURACY_GAP = 0.002


def rows_of(out: Path) -> list[dict[str, Any]]:
    return [json.loads(row) for row in (out / "metrics.jsonl").read_text().splitlines()]


def seconds_per_round(out: Path) -> float:
    """The median after the first round, which holds each runtime's start-up."""
    return statistics.median(row["seconds"] for row in rows_of(out)[1:])


def _gap(tensors: Iterable[tuple[str, torch.Tensor]], outs: Sequence[Path]) -> float:
    """The furthest that a run ends from the first run, as a share of the distance trained."""
    if not (
        start := {name: value.detach() for name, value in tensors if value.is_floating_point()}
    ):
        return 0.0
    initial, first, *others = (
        torch.cat([weights[name].double().flatten() for name in start])
        for weights in (start, *(load_file(out / "model.safetensors") for out in outs))
    )
    gaps = torch.stack([(other - first).norm() for other in others])
    return float(gaps.max() / (first - initial).norm())


def weights_gap(
    workload: Workload, outs: Sequence[Path], without_buffers: Sequence[Path] = ()
) -> float:
    """`without_buffers` are runs that do not average those."""
    module = workload()
    gaps = (
        _gap(module.named_parameters(), outs),
        _gap(module.named_buffers(), [out for out in outs if out not in without_buffers]),
    )
    return float(torch.tensor(gaps).max())  # which keeps a NaN


def require_same_weights(
    workload: Workload,
    outs: Sequence[Path],
    dtype: str,
    without_buffers: Sequence[Path] = (),
    among_peers: float = 0.0,
) -> float:
    """Stops the benchmark otherwise. Where float32's rounding alone sets the peers apart, as
    under BatchNorm, twice their own gap passes, and float64 is the real check.
    """
    gap = weights_gap(workload, outs, without_buffers)
    if not gap <= max(TOLERANCES[dtype], 2 * among_peers * (dtype == "float32")):
        sys.exit(f"In {dtype}, the final weights differ by {gap:.1e} of the distance trained.")
    if workload.is_real:
        scores = [rows_of(out)[-1]["accuracy"] for out in outs]
        if not max(scores) - min(scores) <= _MOST_ACCURACY_GAP:
            sys.exit(f"In {dtype}, the accuracies differ: {scores}.")
    return gap


def rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def spread(values: Sequence[float]) -> str:
    middle, low, high = (rounded(pick(values)) for pick in (statistics.median, min, max))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def ratios(theirs: Sequence[float], ours: Sequence[float]) -> str:
    """Each between runs of the same turn."""
    return spread([a / b for a, b in zip(theirs, ours, strict=True)])


def print_row(*cells: str, heading: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + f"\n{'|---' * len(cells)}|" * heading, flush=True)


def run_named(description: str | None, known: Mapping[str, Callable[[Path, int], None]]) -> None:
    """Run those that the command line names, each in a folder of its own."""
    names, repeats = read_arguments(description, list(known))
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            known[name](Path(scratch), repeats)


def read_arguments(description: str | None, known: Sequence[str]) -> tuple[list[str], int]:
    """The benchmarks named on the command line, and the number of repeats."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", default=list(known), help=" or ".join(known))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.repeats < 1 or set(options.names) - set(known):
        parser.error(f"the choices are {', '.join(known)}, and --repeats is at least 1")
    return options.names, options.repeats
