"""Simulated time to a target on 1,000 phones, at equal concurrency. See docs/time.md.

python -m experiments.studies.phones
"""

import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from experiments.studies.study import Arm
from fedlab.composing.federated import compose
from fedlab.core.intervals import half_width
from fedlab.core.workers import available_cores, repeatable_arithmetic
from fedlab.rounds.federation import Federation
from fedlab.support.errors import RunError

_SETTING = (
    "data=fashion_mnist data.validation=0.05 clients=1000 partition=dirichlet partition.alpha=0.5 "
    "model=mlp train.batch_size=16 clock=phones workers=1"
)
_TARGET, _MOST_TASKS, _SCORED_EVERY = 0.8, 15_000, 100  # updates
_TUNING_SEED, _SEEDS = 100, range(5)
_RATES = {"train.lr": (0.03, 0.1, 0.3)}
# Each keeps 100 phones at work, and has nine settings. FedAvgM at momentum 0 is FedAvg.
_SYNCHRONOUS = _RATES | {"method.server_lr": (1, 2, 3)}
_ARMS = {
    "FedAvg": Arm("method=fedavgm method.momentum=0 fraction=0.1", _SYNCHRONOUS),
    "FedAvg, over-selected": Arm(
        "method=fedavgm method.momentum=0 fraction=0.077 round.invite=1.3", _SYNCHRONOUS
    ),
    "FedAsync": Arm("method=fedasync fraction=0.1", _RATES | {"method.alpha": (0.1, 0.3, 1)}),
    "FedBuff": Arm("method=fedbuff fraction=0.1", _RATES | {"method.server_lr": (0.5, 1, 2)}),
}


def cost(keys: str, score: str) -> tuple[float, float]:
    """Return the simulated seconds and the tasks that it takes to reach the target."""
    with repeatable_arithmetic():
        run = Federation.assemble(compose(f"{_SETTING} {keys}".split()))
        each, timeline = run.server.replies_per_round, run.scheduler.timeline
        assert timeline is not None
        for number in range(1, _MOST_TASKS // each + 1):
            try:
                seconds = run.train(number)["simulated_seconds"]
            except RunError:
                break
            is_due = number % round(_SCORED_EVERY / each) == 0
            if is_due and run.evaluate(number)[0][score] >= _TARGET:
                return seconds, float(timeline.counts.sum())
    return math.inf, math.inf


def main() -> None:
    with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("spawn")) as pool:
        for name, arm in _ARMS.items():
            settings = arm.candidates()
            keys = [f"{arm.keys} {own} seed={_TUNING_SEED} data.max_test=200" for own in settings]
            times = [each for each, _ in pool.map(cost, keys, ["val_accuracy"] * len(keys))]
            print(*(f"    {own}: {t:,.0f} s" for own, t in zip(settings, times)), sep="\n")
            keys = [f"{arm.keys} {settings[np.argmin(times)]} seed={seed}" for seed in _SEEDS]
            found = np.array(list(pool.map(cost, keys, ["accuracy"] * len(keys))))
            cells = (f"{own.mean():,.0f} ± {half_width(own):,.0f} |" for own in found.T)
            print(f"| {name} | `{settings[np.argmin(times)]}` |", *cells, flush=True)


if __name__ == "__main__":
    main()
