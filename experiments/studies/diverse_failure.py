"""Diverse failure beside plain GRPO, when both train and vote at a tuned temperature.

    python -m experiments.studies.diverse_failure

A seed is a planted task of its own, so the tuning seeds share no problem with the others. Votes are
exact, from the chances of the answers' tokens.
"""

import copy
import tempfile
from collections.abc import Iterable

import numpy as np
import torch
from joblib import Parallel, delayed

from centralized.diverse_failure import train
from centralized.training import Policy
from experiments.recipes.diverse_failure.planted import PlantedMisconception
from experiments.recipes.diverse_failure.recipe import DiverseFailure
from fedlab.core.intervals import estimate
from fedlab.core.workers import available_cores

_ALPHAS = {"Diverse failure": 1, "GRPO": 0}
_TEMPERATURES = (0.15, 0.25, 0.4, 0.6, 1.0)
_TUNING, _FRESH = range(100, 103), range(10)
_KEYS = ("steps", "prompts", "group_size", "batch_size", "learning_rate", "max_tokens")
Arm = tuple[str, float]  # a method and its temperature


def scores(seed: int, arms: Iterable[Arm]) -> list[list[float]]:
    """Return each arm's pass@1 and maj@9."""
    torch.set_num_threads(1)
    task, found = PlantedMisconception(seed), []
    start, data = task.start(), [problem._asdict() for problem in task.train]
    for name, temperature in arms:
        settings = {key: DiverseFailure.planted[key] for key in _KEYS}
        settings |= {"alpha": _ALPHAS[name], "temperature": temperature, "seed": seed}
        with tempfile.TemporaryDirectory() as out:
            policy: Policy = copy.deepcopy(start)
            train(policy, data, out, instruction="", **settings)
        found.append(task.exact_scores(policy, temperature).tolist())
    return found


def main() -> None:
    def over(seeds: range, arms: list[Arm]) -> dict[Arm, np.ndarray]:
        found = Parallel(available_cores())(delayed(scores)(seed, arms) for seed in seeds)
        return dict(zip(arms, np.array(found).swapaxes(0, 1)))

    tuning = over(_TUNING, [(name, each) for name in _ALPHAS for each in _TEMPERATURES])
    votes = {arm: own[:, 1].mean() for arm, own in tuning.items()}
    for (name, temperature), vote in votes.items():
        print(f"Tuning: {name} at {temperature:g} has maj@9 {vote:.3f}", flush=True)
    best = {max(_TEMPERATURES, key=lambda each: votes[name, each]) for name in _ALPHAS}
    finals = over(_FRESH, [(name, each) for each in sorted(best | {1.0}) for name in _ALPHAS])
    print("| Arm | Temperature | pass@1 | maj@9 | Minus GRPO's maj@9 |")
    for (name, temperature), own in finals.items():
        gain = estimate(own[:, 1] - finals["GRPO", temperature][:, 1], "+.3f") * (name != "GRPO")
        cells = (name, f"{temperature:g}", *(estimate(each, ".3f") for each in own.T), gain)
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
