"""A simulated process: a few slow causes behind many sensors, at an operating point."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fedlab.core.randomness import Stream

Array = NDArray[np.float64]
SENSORS, _CAUSES, _MOVES, _SETTLING = 24, 6, 2, 200
NAMES = [f"sensor {number}" for number in range(1, SENSORS + 1)]


@dataclass(frozen=True)
class Plant:
    """s_t = A s_(t-1) + e_t, and x_t = C s_t + noise + the operating point."""

    dynamics: Array
    mixing: Array
    moves: Array  # the directions in which operating points differ

    @classmethod
    def of(cls, seed: int) -> "Plant":
        rng = Stream.of(seed).child("plant").generator()
        turn = np.linalg.qr(rng.standard_normal((_CAUSES, _CAUSES)))[0]
        mixing = rng.standard_normal((_CAUSES, SENSORS)) / np.sqrt(_CAUSES)
        dynamics = turn * np.linspace(0.5, 0.9, _CAUSES) @ turn.T
        return cls(dynamics, mixing, rng.standard_normal((_MOVES, SENSORS)))

    def run(self, rows: int, rng: Generator, shift: float = 0, push: Array | None = None) -> Array:
        """`push` [rows] is a disturbance of the first cause."""
        causes = 0.6 * rng.standard_normal((_SETTLING + rows, _CAUSES))
        causes[_SETTLING:, 0] += 0 if push is None else push
        for step in range(1, len(causes)):
            causes[step] += causes[step - 1] @ self.dynamics
        noise = 0.3 * rng.standard_normal((rows, SENSORS))
        point = shift * rng.standard_normal(_MOVES) @ self.moves
        return causes[_SETTLING:] @ self.mixing + noise + point
