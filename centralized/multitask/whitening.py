"""The linear map that gives multi-task learning the white inputs that its step size assumes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_CORRELATED = 1024  # inputs. More are only scaled, since each task sends their covariance.
_LEAST_EIGENVALUE = 1e-8  # of the correlation matrix: below it, columns repeat each other


def covariance(x: Any) -> Any:
    """Return X^T X for rows [..., samples, inputs] of NumPy or torch, or its diagonal if large."""
    return x.mT @ x if x.shape[-1] <= MOST_CORRELATED else (x * x).sum(-2)


def whitening(moments: NDArray[np.float64], samples: int) -> NDArray[np.float64]:
    """Return P such that x P is white, given the mean `covariance` of so many samples.

    The correlations are shrunk towards zero while there are few samples for each input. A
    direction in which nothing varies is dropped.
    """
    spreads = np.sqrt(moments.diagonal() if moments.ndim == 2 else moments)
    scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    if moments.ndim == 1:
        return scales
    values, vectors = np.linalg.eigh(moments * scales * scales[:, None])
    share = (len(values) / (len(values) + samples)) ** 2
    gains = (values > _LEAST_EIGENVALUE) / np.sqrt((1 - share) * values.clip(0) + share)
    return scales[:, None] * (vectors * gains @ vectors.T)


def whitened(rows: Any, whitening: Any) -> Any:
    """Return rows P, which takes inputs or gradients to the white coordinates."""
    return rows @ whitening if whitening.ndim == 2 else rows * whitening


def unwhitened(coefficients: Any, whitening: Any) -> Any:
    """Return the coefficients of the raw inputs, given those of the white ones."""
    return coefficients @ whitening.T if whitening.ndim == 2 else coefficients * whitening
