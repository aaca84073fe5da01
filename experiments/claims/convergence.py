"""Where a method ends on a planted quadratic federation, for the claims of several methods."""

import numpy as np

from fedlab.verify import Planted, trajectory


def distances(planted: Planted, keys: str, rate: float, rounds: int) -> np.ndarray:
    """Return each round's |w - w*|^2, under full batches at the rate `rate` / L."""
    plain = f"train.batch_size=null train.lr={rate / planted.smoothness} rounds={rounds} workers=1"
    run = trajectory(*plain.split(), *keys.split(), planted=planted, probes=0)
    return np.square(run.iterates - planted.optimum).sum(1)


def floor(planted: Planted, keys: str, rate: float = 0.5, rounds: int = 100) -> float:
    return float(distances(planted, keys, rate, rounds)[-1])
