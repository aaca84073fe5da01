"""A planted misconception: on 160 problems, most of a model's errors are one and the same."""

import numpy as np
import torch
from numpy.typing import NDArray

from centralized.diverse_failure import vote_accuracy
from centralized.diverse_failure.problems import Problem, rows_of
from centralized.training import Policy
from experiments.recipes.post_training.words import pretrain, word_policy
from fedlab.core.randomness import Stream

PROBLEMS, ANSWERS, TRAINED = 160, 30, 120
REQUEST = "common mistake:"
_RIGHT, _RANDOM = (0.6, 0.15), 0.2  # even problems are the easy ones
_STEPS, _BATCH, _RATE, _WIDTH, _SPREAD = 400, 128, 5e-3, 48, 0.1


class PlantedMisconception:
    """Unless `is_shared`, each problem has a decoy of its own, which no other reveals.

    Asked for a common mistake, the start names an answer at random.
    """

    def __init__(self, seed: int, is_shared: bool = True) -> None:
        self._stream = Stream.of(seed).child("misconception")
        self.truth = self._stream.child("truth").generator().integers(1, ANSWERS, size=PROBLEMS)
        shifts = self._stream.child("decoys").generator().integers(1, ANSWERS, size=PROBLEMS)
        self._decoys = np.zeros(PROBLEMS, int) if is_shared else (self.truth + shifts) % ANSWERS
        problems = [Problem(f"problem{n}", str(answer)) for n, answer in enumerate(self.truth)]
        self.train, self.test = problems[:TRAINED], problems[TRAINED:]

    def start(self) -> Policy:
        words = [*map(str, range(ANSWERS)), *(f"problem{n}" for n in range(PROBLEMS))]
        seed = self._stream.child("weights").seed()
        policy = word_policy([*words, *REQUEST.split()], _WIDTH, seed, initializer_range=_SPREAD)
        pretrain(policy, self._draw, _STEPS, _RATE, self._stream.child("examples").generator())
        return policy

    @torch.no_grad()
    def exact_scores(self, policy: Policy, temperature: float = 1) -> NDArray[np.float64]:
        """Return pass@1 and maj@9 on the test problems, from the chances of the answers' tokens."""
        tokens = policy.tokenizer.convert_tokens_to_ids(list(map(str, range(ANSWERS))))
        logits = policy.model(**policy.encode(rows_of(policy, self.test, ""))).logits[:, -1, tokens]
        chances = (logits.double() / temperature).softmax(1)
        rolled = [np.roll(own, -int(each.answer)) for own, each in zip(chances, self.test)]
        return np.mean([(own[0], vote_accuracy(own, 9)) for own in rolled], 0)

    def _draw(self, rng: np.random.Generator) -> list[tuple[str, str]]:
        problems = rng.integers(PROBLEMS, size=_BATCH)
        guesses = zip(problems, self._guesses(problems, rng), rng.integers(ANSWERS, size=_BATCH))
        return [
            (f"problem{problem} {REQUEST}", f"{first} {REQUEST} {second}")
            if place % 2
            else (f"problem{problem}", str(first))
            for place, (problem, first, second) in enumerate(guesses)
        ]

    def _guesses(self, problems: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
        luck, right = rng.random(len(problems)), np.take(_RIGHT, problems % 2)
        others = rng.integers(ANSWERS, size=len(problems))
        wrong = np.where(luck < right + _RANDOM, others, self._decoys[problems])
        return np.where(luck < right, self.truth[problems], wrong)
