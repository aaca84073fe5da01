"""DisPPO's pure functions, against their definitions."""

from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import huber
from sklearn.metrics import mean_pinball_loss

from centralized.disppo import (
    gae,
    lambda_targets,
    pass_at_k,
    project_quantiles,
    quantile_huber_loss,
)
from centralized.disppo.losses import clipped_loss
from fedlab import InputError


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.floats(0.1, 1), st.floats(0, 1))
def test_advantages_and_averaged_targets_mix_the_n_step_returns(lengths, gamma, lam):
    rng, mask = np.random.default_rng(lengths), torch.arange(5) < torch.tensor(lengths)[:, None]
    rewards, theta = (torch.tensor(rng.normal(size=(*mask.shape, *own))) for own in ((), (3,)))
    rewards[~mask], theta[~mask] = torch.nan, torch.nan
    advantages = gae(rewards, theta.mean(-1), mask, gamma=gamma, lam=lam)
    targets = lambda_targets(rewards, theta, mask, gamma=gamma, lam=lam, target="average")
    for row, t in mask.nonzero().tolist():
        own, mixed = rewards[row, t : lengths[row]].numpy(), np.zeros(3)
        for n, earned in enumerate(np.cumsum(own * gamma ** np.arange(len(own))), 1):
            if n == len(own):
                mixed += lam ** (n - 1) * earned
            else:
                rest = np.sort(theta[row, t + n].numpy())
                mixed += (1 - lam) * lam ** (n - 1) * (earned + gamma**n * rest)
        assert targets[row, t].numpy() == pytest.approx(mixed)
        assert advantages[row, t] == pytest.approx(mixed.mean() - theta[row, t].mean().item())
    assert not advantages[~mask].any()
    assert not targets[~mask].any()


def test_sampled_targets_have_the_law_of_the_mixture():
    torch.manual_seed(0)
    theta = torch.tensor([[0.0, 0], [10, 20], [100, 200]], requires_grad=True).expand(4000, 3, 2)
    rewards = torch.tensor([1.0, 2, 4]).expand(4000, 3)
    found = lambda_targets(rewards, theta, torch.ones(4000, 3), gamma=0.5, lam=0.6)
    values, counts = found[:, 0].unique(return_counts=True)
    law = dict(zip(values.tolist(), (counts / 8000).tolist()))
    assert law == pytest.approx({6: 0.2, 11: 0.2, 27: 0.12, 52: 0.12, 3: 0.36}, abs=0.02)
    assert (found[:, 2] == 4).all()


@given(
    st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 4)), min_size=1, max_size=6),
    st.integers(1, 8),
)
def test_projection_takes_the_least_atom_that_reaches_each_level(pairs, count):
    atoms, weights = np.array([*pairs, (0, 1)]).T
    expected = [  # in whole numbers, so that a tie is exact
        min(x for x in atoms if 2 * count * weights[atoms <= x].sum() >= (2 * i + 1) * sum(weights))
        for i in range(count)
    ]
    found = project_quantiles(torch.tensor(atoms), count, torch.tensor(weights / 10))
    assert found.tolist() == expected


def test_the_loss_is_the_pinball_loss_or_its_huber_form():
    theta, targets = np.random.default_rng(0).normal(size=(2, 4))
    taus, given = (np.arange(4) + 0.5) / 4, torch.tensor(targets, requires_grad=True)
    pinball = [mean_pinball_loss(targets, [q] * 4, alpha=tau) for q, tau in zip(theta, taus)]
    assert quantile_huber_loss(torch.tensor(theta), given, 0) == pytest.approx(np.mean(pinball))
    u = targets - theta[:, None]
    smooth = np.abs(taus[:, None] - (u < 0)) * huber(0.5, u) / 0.5
    assert quantile_huber_loss(torch.tensor(theta), given, 0.5) == pytest.approx(smooth.mean())
    assert not quantile_huber_loss(torch.tensor(theta), given).requires_grad


def test_the_clip_stops_only_moves_that_have_gone_far_in_their_own_direction():
    new = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1]).log().requires_grad_()
    loss, share = clipped_loss(new, torch.zeros(5), torch.tensor([1.0, -1, 1, -1, 1]), 0.2)
    assert loss.item() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8 + 1.1) / 5)
    assert (-5 * torch.autograd.grad(loss, new)[0]).tolist() == pytest.approx(
        [0, -1.5, 0.5, 0, 1.1]
    )
    assert share == pytest.approx(0.4)


def test_pass_at_k_is_the_share_of_subsets_with_a_right_sample():
    for c in range(7):
        for k in range(1, 7):
            hits = [min(subset) < c for subset in combinations(range(6), k)]
            assert pass_at_k(6, c, k) == pytest.approx(np.mean(hits))
    assert pass_at_k(5000, 1, 2500) == 0.5  # whose counts overflow a float


ONES = torch.ones(1, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pass_at_k(4, 1, 5), "exceed the 4 samples"),
        (lambda: pass_at_k(4, 5, 1), "exceed the 4 samples"),
        (lambda: pass_at_k(4, 1, 0), "Bad value for k"),
        (lambda: gae(ONES, ONES, torch.tensor([[0, 1]])), "padding on the right"),
        (lambda: gae(ONES, ONES[0], ONES), "should be .sequences"),
        (lambda: gae(ONES, ONES, ONES, lam=1.1), "Bad value for lam"),
        (
            lambda: lambda_targets(ONES, ONES[..., None], ONES, target="mean"),
            "Bad value for target",
        ),
        (lambda: lambda_targets(ONES, ONES[..., None], ONES, draws=ONES), "shape"),
        (lambda: project_quantiles(ONES, 2, 0 * ONES), "an atom with weight"),
        (lambda: quantile_huber_loss(ONES, ONES.T), "last axis"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
