"""DisPPO beside a scalar critic on graded rewards, with both tuned alike.

    python -m experiments.studies.disppo

The task is the recipe's: to reverse four digits. The rates are chosen on a seed of their own.
"""

import copy
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed

from centralized.disppo import DisPPOConfig, DisPPOTrainer
from centralized.disppo.scoring import scores_of
from centralized.training import Policy
from centralized.training.completions import text_of
from experiments.recipes.disppo import planted
from experiments.recipes.searching import Point, geometric, widening_search
from fedlab.core.intervals import estimate
from fedlab.core.workers import available_cores

_CRITICS = {"DisPPO": "quantile", "Scalar PPO": "scalar"}
_STEPS, _TUNING_SEED, _FRESH = 30, 100, range(8)
_RATES, _CRITIC_RATES = geometric((5e-4, 1e-3, 2e-3)), geometric((1e-3, 4e-3, 1.6e-2))
_SAMPLES, _PROBLEMS = 8, 128


def graded(completions: Sequence[Any], answer: Sequence[str], **_: Any) -> list[float]:
    """The share of the digits that are right, which has five peaks."""
    pairs = (zip(text_of(each).split(), right.split()) for each, right in zip(completions, answer))
    return [sum(ours == theirs for ours, theirs in own) / planted.LENGTH for own in pairs]


def erratic(**columns: Any) -> list[float]:
    """That share, from a judge who gives nothing one time in five, and fivefold one in twenty."""
    shares = torch.tensor(graded(**columns))
    luck = torch.rand(len(shares))  # the trainer seeds this
    return (shares * torch.where(luck < 0.2, 0, torch.where(luck < 0.25, 5, 1))).tolist()


@cache
def _start(seed: int) -> Policy:
    return planted.sloppy_start(planted.reversals(seed)[0], seed)


def scores(reward: Any, critic: str, seed: int, rates: Point) -> tuple[float, float]:
    """Return the share of right digits on unseen numbers, and the critic's CRPS on their rewards.

    The CRPS is the mean distance from a reward, less half of the predicted law's own spread.
    """
    torch.set_num_threads(1)
    (train, test), policy = planted.reversals(seed), copy.deepcopy(_start(seed))
    own: dict[str, Any] = {"steps": _STEPS, "critic": critic, "seed": seed, "save_every": 0}
    own |= dict(zip(("learning_rate", "critic_learning_rate"), rates))
    rows = [problem.row(policy) for problem in train]
    trainer = DisPPOTrainer(policy, None, reward, rows, DisPPOConfig(**planted.SETTINGS | own))
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(folder)
    rows = [problem.row(policy) for problem in test[:_PROBLEMS]]
    drawn = policy.sample(rows, _SAMPLES, max_tokens=planted.LENGTH + 1, batch_size=1024, seed=seed)
    cases = [row for row in rows for _ in range(_SAMPLES)], [s for group in drawn for s in group]
    torch.manual_seed(seed)
    rewards = scores_of(reward, *cases).reshape(len(rows), _SAMPLES, 1)
    laws = np.stack([trainer.return_quantiles(row["prompt"])[0].numpy() for row in rows])[:, None]
    crps = np.abs(laws - rewards).mean() - np.abs(laws - laws.swapaxes(1, 2)).mean() / 2
    return float(scores_of(graded, *cases).mean()), float(crps)


def main() -> None:
    pool = Parallel(available_cores())

    def losses_of(reward: Any, critic: str, points: list[Point]) -> list[float]:
        found = pool(delayed(scores)(reward, critic, _TUNING_SEED, point) for point in points)
        return [-right for right, _ in found]

    print("| Reward | Arm | Rates | Digits right | Minus scalar PPO's | CRPS |", flush=True)
    for reward in (graded, erratic):
        rates, finals = {}, {}
        for name, critic in _CRITICS.items():
            search = widening_search(partial(losses_of, reward, critic), _RATES, _CRITIC_RATES)
            rates[name] = ", ".join(f"{rate:g}" for rate in search.best)
            jobs = (delayed(scores)(reward, critic, seed, search.best) for seed in _FRESH)
            finals[name] = np.array(pool(jobs)).T
        for name, (right, crps) in finals.items():
            gain = estimate(right - finals["Scalar PPO"][0], "+.3f") * (name == "DisPPO")
            cells = (rates[name], estimate(right, ".3f"), gain, estimate(crps, ".3f"))
            print(f"| {reward.__name__} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
