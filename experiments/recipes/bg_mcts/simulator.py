"""A stand-in for a model and its reward model, which tests the search alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from centralized.bg_mcts import Result, Step, search
from centralized.bg_mcts.tree import Path

_RIGHT, _WRONG = "+", "-"


@dataclass
class Simulator:
    """A step stays right with a fixed chance. Q is 0.7 on a right path and else 0.3, with noise."""

    rng: np.random.Generator
    noise: float = 0.15
    depth: int = 8
    step_tokens: int = 20
    chance: float = 0.8

    def expand(self, path: Path, max_tokens: int) -> Step:
        stays = (not path or path[-1].text == _RIGHT) and self.rng.random() < self.chance
        is_answer = len(path) + 1 == self.depth and max_tokens >= self.step_tokens
        tokens = min(self.step_tokens, max_tokens)
        return Step(_RIGHT if stays else _WRONG, is_answer=is_answer, tokens=tokens)

    def score(self, path: Path) -> float:
        centre = 0.7 if path[-1].text == _RIGHT else 0.3
        return min(1, max(0, centre + self.noise * self.rng.standard_normal()))


def simulate(seed: Any, budget: int, noise: float = Simulator.noise, **settings: Any) -> Result:
    world = Simulator(np.random.default_rng(seed), noise)
    return search(world.expand, world.score, budget, **settings)


def is_right(text: str | None) -> bool:
    return text is not None and text.endswith(_RIGHT)
