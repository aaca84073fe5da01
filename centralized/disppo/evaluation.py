"""pass@k: the chance that at least one of k samples is right."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from centralized.arguments import require
from centralized.disppo.problems import read_problems, reward_for
from centralized.disppo.scoring import scores_of
from centralized.language.passing import pass_at_k
from centralized.language.rows import Data
from centralized.training.completions import Reward
from centralized.training.policy import Policy
from fedlab.config.schema import Count
from fedlab.models.chat import Row
from fedlab.support.errors import RunError


@dataclass(frozen=True)
class Evaluation:
    completions: list[list[str]]
    correct: NDArray[np.bool_]  # [problems, samples]
    ended: NDArray[np.bool_]  # by the model, and not by max_tokens

    def pass_at(self, k: int) -> float:
        return float(self.each_at(k).mean())

    def each_at(self, k: int) -> NDArray[np.float64]:
        """Return the pass@k of each problem."""
        counts, places = np.unique(self.correct.sum(1), return_inverse=True)
        return np.array([pass_at_k(self.correct.shape[1], int(c), k) for c in counts])[places]


def evaluate(
    model: Any,
    data: Data,
    *,
    reward: Reward | None = None,
    db: str | os.PathLike[str] | None = None,
    instruction: str | None = None,
    show_schema: bool = True,
    samples: int = 8,
    max_tokens: int = 256,
    temperature: float = 1,
    batch_size: int = 64,
    seed: int = 0,
    progress: bool = True,
) -> Evaluation:
    """Sample answers to `data`, which is as for `train`. A reward of at least 1 is correct."""
    require(Count, samples=samples)
    reward = reward_for(reward, db)
    problems, policy = read_problems(data, reward, instruction, show_schema), Policy.of(model)
    rows = [problem.row(policy) for problem in problems]
    sampling = {"max_tokens": max_tokens, "temperature": temperature, "batch_size": batch_size}
    return evaluation_of(policy, rows, reward, samples, seed=seed, progress=progress, **sampling)


def evaluation_of(
    policy: Policy, rows: Sequence[Row], reward: Reward, count: int, **sampling: Any
) -> Evaluation:
    groups = policy.sample(rows, count, **sampling)
    repeated = [row for row in rows for _ in range(count)]
    scores = scores_of(reward, repeated, [sample for group in groups for sample in group])
    if unscored := int(np.isnan(scores).sum()):
        raise RunError(
            f"The reward gave None for {unscored} samples. pass@k needs a score for all."
        )
    texts = [[sample.text for sample in group] for group in groups]
    ended = np.array([[sample.ended for sample in group] for group in groups])
    return Evaluation(texts, scores.reshape(len(rows), count) >= 1, ended)
