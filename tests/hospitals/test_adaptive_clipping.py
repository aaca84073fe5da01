"""privacy=dp with privacy.quantile, on updates of known norms."""

import math

import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant

import fedlab
from fedlab.core.payload import Replies
from fedlab.pieces.vectors import moved, updates
from tests.helpers import assemble

pytestmark = pytest.mark.usefixtures("no_charts")


def play(norms, rounds, *keys):
    """Return each round's clip, and the last round's step."""
    federation = assemble("privacy=dp", "privacy.seeded=true", f"clients={len(norms)}", *keys)
    mean, start, clips = federation.server.aggregator, federation.strategy.model, []
    steps = torch.zeros(len(norms), sum(weight.numel() for weight in start.values()))
    steps[:, 0] = torch.tensor(norms)
    for server_round in range(1, rounds + 1):
        new = mean.combine(
            [Replies(np.arange(len(norms)), moved(start, steps))], start, None, server_round
        )
        clips.append(float(mean.state["clip"]))
    return np.array(clips), updates({name: value[None] for name, value in new.items()}, start)[0]


@pytest.mark.parametrize("first", [0.1, 10])
def test_the_clip_tends_to_the_quantile_from_below_and_from_above(first):
    keys = (f"privacy.clip={first}", "privacy.quantile=0.8", "privacy.noise=0")
    clips, _ = play(np.linspace(0.5, 1.5, 20).tolist(), 150, *keys)
    assert clips[-1] == pytest.approx(1.3, abs=0.04)


def test_far_below_the_norms_it_grows_by_the_rate_times_the_quantile():
    keys = ("privacy.clip=0.01", "privacy.quantile=0.5", "privacy.noise=0")
    clips, step = play([5.0] * 4, 3, *keys)
    assert clips == pytest.approx(0.01 * np.exp(0.1 * np.arange(1, 4)))
    assert float(step[0]) == pytest.approx(clips[1], rel=1e-4)  # the clip that the round began with


def test_the_count_and_the_sum_share_the_noise_of_one_round():
    keys = ("privacy.quantile=0.5", "privacy.count_noise=0.6", "privacy.clip_rate=0.01")
    clips, step = play([0.0] * 10, 400, *keys)
    on_the_sum = float(step.std()) * 10 / clips[-2]
    on_the_count = np.diff(np.log(clips)).std() / 0.01 * 10
    assert on_the_count == pytest.approx(0.6, rel=0.12)
    assert math.hypot(1 / on_the_sum, 1 / (2 * 0.6)) == pytest.approx(1, rel=0.02)


def test_a_resume_keeps_the_clip_and_epsilon_is_the_tight_one():
    keys = ("privacy=dp", "privacy.seeded=true", "privacy.quantile=0.5", "fraction=0.5")
    whole = fedlab.run(*keys, "rounds=4", quiet=True).metrics
    fedlab.run(*keys, "rounds=2", "out=run", quiet=True)
    assert fedlab.resume("run", "rounds=4", quiet=True).metrics == whole
    (accountant := PRVAccountant()).history = [(1.0, 0.5, 4)]
    assert whole["epsilon"] == pytest.approx(accountant.get_epsilon(1e-5))
    assert whole["clip"] != 1
