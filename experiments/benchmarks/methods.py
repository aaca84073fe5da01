"""The research methods with 100 clients and dense models: batched, and one by one through messages.

python -m experiments.benchmarks.methods [rfl fal fal_zo multitask rfl-784 ...] [--repeats 3]
"""

import sys
import tempfile
from pathlib import Path

from experiments.benchmarks.measuring import (
    FEDLAB,
    print_row,
    ratios,
    read_arguments,
    rows_of,
    seconds_per_round,
    spread,
)
from experiments.benchmarks.processes import timed

# Each with its defaults, and so scored after every round.
_DEFAULTS = {"rfl": ["model=mixed_mlp"], "fal": [], "fal_zo": [], "multitask": []}
_LARGE = ("data=fashion_mnist", "data.max_train=2000", "data.max_test=1000")
CASES = {name: [f"method={name}", "rounds=5", *keys] for name, keys in _DEFAULTS.items()}
CASES |= {f"{name}-784": [*CASES[name], *_LARGE, "rounds=3"] for name in ("rfl", "fal", "fal_zo")}
_ENGINES = ("local", "messages")
_MOST_LOSS_GAP = 0.01  # float32 rounding flips an attack's signs; the tests compare in float64


def measure(case: str, repeats: int, scratch: Path) -> None:
    seconds, losses = {engine: list[float]() for engine in _ENGINES}, []
    for repeat in range(repeats):
        for engine in _ENGINES:
            out = scratch / f"{engine}-{repeat}"
            keys = (*CASES[case], "clients=100", "eval.every=1")
            timed([*FEDLAB, "run", *keys, f"engine={engine}", f"out={out}"], out=out)
            seconds[engine].append(seconds_per_round(out))
            losses.append(rows_of(out)[-1]["loss"])
    if not max(losses) <= (1 + _MOST_LOSS_GAP) * min(losses):
        sys.exit(f"{case}: the engines end at different losses, {losses}.")
    local, messages = seconds.values()
    print_row(f"`{case}`", spread(local), spread(messages), ratios(messages, local))


def main() -> None:
    names, repeats = read_arguments(__doc__, list(CASES))
    print_row("Method", "`local`, s per round", "`messages`", "Times faster", heading=True)
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, repeats, Path(scratch))


if __name__ == "__main__":
    main()
