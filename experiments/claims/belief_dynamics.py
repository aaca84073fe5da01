"""Claims about the fit of beliefs on planted grids, and about the steering hook."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from centralized.belief_dynamics import BeliefFit, SteeringVector, fit_beliefs, steer
from centralized.language.scoring import answer_log_probs
from experiments.claims.tiny_models import ARCHITECTURES, language_model
from fedlab.config.schema import Seed
from fedlab.verify import Evidence, claim, main

_SHOTS, _MAGNITUDES = np.meshgrid([0, 1, 2, 4, 8, 16, 32], np.linspace(-2, 2, 9))


def _planted(seed: int) -> Any:
    """a, b, gamma and alpha."""
    return np.array([0.8, -2, 0.9, 0.5]) * np.random.default_rng(seed).uniform(0.8, 1.2, 4)


def _cells(a: float, b: float, gamma: float, alpha: float, both: float = 0) -> Any:
    return expit(
        a * _MAGNITUDES + b + gamma * _SHOTS ** (1 - alpha) + both * _MAGNITUDES * np.sqrt(_SHOTS)
    )


def _fit(y: Any, magnitudes: Any = _MAGNITUDES) -> BeliefFit:
    with warnings.catch_warnings(action="ignore"):
        return fit_beliefs(np.stack([_SHOTS.ravel(), magnitudes.ravel(), y.ravel()], 1))


def _parameters(fit: BeliefFit) -> Any:
    return np.array([fit.a, fit.b, fit.gamma, fit.alpha])


@claim("theorem")
def recovers_planted_parameters(seed: Seed = 0) -> Evidence:
    """From a grid of 7 x 9 cells without noise, all four parameters come back to 1e-3."""
    truth = _planted(seed)
    shuffled = np.random.default_rng(seed).permutation(_cells(*truth).ravel())
    ours, control = (np.abs(_parameters(_fit(y)) - truth) for y in (_cells(*truth), shuffled))
    return Evidence(
        "error",
        ours,
        high=1e-3,
        control=control,
        control_name="shuffled cells",
        at=["a", "b", "gamma", "alpha"],
    )


@claim("theorem")
def additive_data_show_no_interaction(seed: Seed = 0) -> Evidence:
    """On additive log-odds no variance is left to an interaction, and none is reported."""

    def found(both: float) -> list[float]:
        own = _fit(_cells(*_planted(seed), both)).diagnostics()  # type: ignore[call-arg]
        return [own.interaction_share, own.has_interaction]

    return Evidence(
        "share, and verdict",
        found(0),
        high=1e-9,
        control=min(found(0.4)),
        control_name="with 0.4 m sqrt(N)",
        at=["share", "reported"],
    )


@claim("empirical")
def says_when_it_is_not_identified(seed: Seed = 0) -> Evidence:
    """With 200 draws a cell, a fit is not called identified if shots, steering or both are idle."""
    rng, truth = np.random.default_rng(seed), _planted(seed)
    cases = ([1, 1, 1, 1], [1, 1, 0, 1], [0, 1, 1, 1], [0, 0, 0, 1])
    # Each verdict is a test at 5%, so a case is judged by the majority of three grids.
    both, *idle = (
        np.median(
            [_fit(rng.binomial(200, _cells(*truth * case)) / 200).identified for _ in range(3)]
        )
        for case in cases
    )
    return Evidence(
        "identified",
        idle,
        high=0,
        control=both,
        control_name="both act",
        at=["no shots", "no steering", "neither"],
    )


@claim("theorem")
def crossover_is_at_one_half(seed: Seed = 0) -> Evidence:
    """The planted probability is a half at the predicted crossover, which steering lowers."""
    (a, b, gamma, alpha), m = _planted(seed), np.linspace(-1.5, 1.5, 7)

    def errors(sign: int) -> list[float]:
        shots = _fit(_cells(a, b, gamma, alpha), sign * _MAGNITUDES).crossover(m)
        return [
            np.abs(expit(a * m + b + gamma * shots ** (1 - alpha)) - 0.5).max(),
            np.diff(shots).max(),
        ]

    return Evidence(
        "value",
        errors(1),
        high=[1e-4, 0],
        control=errors(-1),
        control_name="the vector negated",
        at=["|p - 1/2|", "largest rise"],
    )


@claim("theorem")
def a_follows_the_vectors_length(seed: Seed = 0) -> Evidence:
    """At the same states, a vector 40 times as long has 40 times the a, and all else the same."""
    y = np.random.default_rng(seed).binomial(200, _cells(*_planted(seed))) / 200
    short, long = (_parameters(_fit(y, _MAGNITUDES / c)) for c in (1, 40))
    return Evidence(
        "relative error",
        np.abs(long / short / [40, 1, 1, 1] - 1),
        high=1e-4,
        control=abs(long[0] / short[0] - 1),
        control_name="a unscaled",
        at=["a", "b", "gamma", "alpha"],
    )


@claim("theorem")
def no_steering_changes_nothing(seed: Seed = 0) -> Evidence:
    """At m = 0, and after any steering has ended, the logits are the model's own to the bit."""

    def gaps(architecture: str) -> tuple[float, float]:
        model, vector = language_model(architecture, seed), SteeringVector(torch.arange(16.0), 1)
        found = [model.logits([[5, 6, 7]], 3)]
        for magnitude in (0, 0.01):
            with steer(model, vector, magnitude):
                found.append(model.logits([[5, 6, 7]], 3))
        zero, small, after = (
            float((x - found[0]).abs().max()) for x in (*found[1:], model.logits([[5, 6, 7]], 3))
        )
        return max(zero, after), small

    names = (*ARCHITECTURES, "bloom")
    same, moved = zip(*map(gaps, names))
    return Evidence(
        "largest difference", same, high=0, control=min(moved), control_name="m = 0.01", at=names
    )


@claim("theorem")
def linear_readout_is_additive(seed: Seed = 0) -> Evidence:
    """Just before a linear readout w, steering moves every log-odds by m (w . d)."""
    model, prompts = language_model("llama", seed), ["one\n", "another prompt\n"]
    model.model.model.norm = torch.nn.Identity()
    yes, no = model.model.lm_head.weight.detach()[model.plain("yn")]
    w = yes - no
    across = torch.randn(16, generator=torch.Generator().manual_seed(seed))
    across -= w * (w @ across) / (w @ w)

    def error(direction: torch.Tensor) -> float:
        found = []
        for magnitude in (0, 1.5):
            with steer(model, SteeringVector(direction, 2), magnitude):
                found.append(answer_log_probs(model, prompts, ["yn"] * 2) @ [1, -1])
        return float(np.abs((found[1] - found[0]) / (1.5 * float(w @ w)) - 1).max())

    return Evidence(
        "relative error",
        error(w + across),
        high=1e-4,
        control=error(across),
        control_name="d orthogonal to w",
    )


if __name__ == "__main__":
    main(__file__)
