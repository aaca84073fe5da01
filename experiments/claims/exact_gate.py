"""The best normalised gate, for outcomes few enough to list. Laws are [domains, outcomes]."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

Array = NDArray[np.float64]
_RATE = 0.5


def best_response(target: Array, experts: Array) -> Array:
    """The gated law nearest to `target` in KL: target / mu, clipped to the experts' range."""
    low, high = experts.min(0), experts.max(0)
    if high.sum() - low.sum() < 1e-12:
        return high

    def law(log_mu: float) -> Array:
        return np.clip(target * np.exp(-log_mu), low, high)

    return law(brentq(lambda log_mu: law(log_mu).sum() - 1, -200, 200, xtol=1e-14))


def solve_game(
    laws: Array, experts: Array, offsets: Array, steps: int = 2000
) -> tuple[Array, Array]:
    """The law and the weights at the saddle of sum_k lambda_k (cross-entropy_k - offset_k)."""
    weights = np.full(len(laws), 1 / len(laws))
    for _ in range(steps):
        losses = -laws @ np.log(best_response(weights @ laws, experts)) - offsets
        if losses.max() - weights @ losses < 1e-10:
            break
        weights = weights * np.exp(_RATE * (losses - losses.max()))
        weights /= weights.sum()
    return best_response(weights @ laws, experts), weights
