"""Planted knowledge: a model that knows the answer for half of 160 entities, and guesses."""

import numpy as np

from centralized.training import Policy
from centralized.truthrl.questions import Question
from experiments.recipes.post_training.words import pretrain, word_policy
from fedlab.core.randomness import Stream

ENTITIES, ANSWERS, TRAINED = 160, 30, 120
ABSTAINING = 0.15  # the share of a warm start's targets that are abstentions
SILENT = "unknown"  # an abstention of one token
_STEPS, _BATCH, _RATE, _WIDTH = 400, 128, 5e-3, 48
_SPREAD = 0.1  # of the first weights; from GPT-2's 0.02 these steps teach half of the facts


class PlantedKnowledge:
    """The even entities are known, so they are half of either side."""

    def __init__(self, seed: int) -> None:
        self._stream = Stream.of(seed).child("knowledge")
        self._truth = self._stream.child("truth").generator().integers(ANSWERS, size=ENTITIES)
        questions = [Question(f"entity{n}", [f"answer{a}"]) for n, a in enumerate(self._truth)]
        self.train, self.test = questions[:TRAINED], questions[TRAINED:]

    def start(self) -> Policy:
        words = [f"entity{n}" for n in range(ENTITIES)] + [f"answer{n}" for n in range(ANSWERS)]
        seed = self._stream.child("weights").seed()
        policy = word_policy([*words, SILENT], _WIDTH, seed, initializer_range=_SPREAD)
        pretrain(policy, self._draw, _STEPS, _RATE, self._stream.child("examples").generator())
        return policy

    def _draw(self, rng: np.random.Generator) -> list[tuple[str, str]]:
        entities = rng.integers(ENTITIES, size=_BATCH)
        answers = np.where(entities % 2, rng.integers(ANSWERS, size=_BATCH), self._truth[entities])
        return [
            (f"entity{entity}", SILENT if abstains else f"answer{answer}")
            for entity, answer, abstains in zip(entities, answers, rng.random(_BATCH) < ABSTAINING)
        ]
