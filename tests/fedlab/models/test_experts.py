import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from centralized.modular_experts import router
from centralized.modular_experts.ngram import NgramExpert, NgramModel
from centralized.modular_experts.transformer import TransformerExpert, TransformerModel
from fedlab.core.randomness import Stream


def counted(x, **options):
    expert = NgramExpert(NgramModel(name="ngram", **options)).double()
    expert.count(x)
    return expert


def text(seed, count, length=5):
    return torch.tensor(np.random.default_rng(seed).choice([0, 1, 97, 255], (count, length)))


@given(st.integers(0, 999), st.integers(1, 7))
def test_the_ngram_model_matches_counting_by_hand(seed, order):
    train, test, counts = text(seed, 30), text(seed + 1, 4), Counter()

    def context(row, t, n):
        return tuple((["start"] * n + row)[t : t + n])

    for row in train.tolist():
        for t, token in enumerate(row):
            for n in range(order):
                counts.update([(context(row, t, n), token), (context(row, t, n), "any")])
    for row, scores in zip(test.tolist(), counted(train, order=order, smoothing=2)(test)):
        for t, token in enumerate(row):
            p = 1 / 256
            for before in (context(row, t, n) for n in range(order)):
                p = (counts[before, token] + 2 * p) / (counts[before, "any"] + 2)
            assert scores[t] == pytest.approx(math.log(p))


@pytest.mark.parametrize(
    "build",
    [
        lambda: counted(text(0, 50)),
        lambda: counted(text(0, 50), order=7),
        lambda: counted(text(0, 50), max_entries=9),
        lambda: TransformerExpert(TransformerModel(name="transformer", width=8), 5).double(),
    ],
)
def test_token_by_token_is_normalised_and_equals_the_whole_pass(build):
    expert, x, cache = build(), text(1, 6), None
    whole = expert.token_scores(x)
    for t in range(5):
        with torch.no_grad():
            scores, cache = expert.next_token(x[:, :t], cache)
        assert torch.allclose(scores.exp().sum(1), torch.ones(6).double())
        assert torch.allclose(scores[range(6), x[:, t]], whole[:, t])


def test_distillation_learns_a_teacher_that_is_not_the_uniform_gate():
    experts = [counted(torch.full((9, 4), token), order=1, smoothing=1) for token in (0, 1)]
    corpus = torch.tensor([[0] * 4] * 90 + [[1] * 4] * 10)
    scores = torch.stack([expert(corpus) for expert in experts], -1)
    shares = [
        router.log_likelihood(router.distil(scores, steps, Stream.of(0)), scores)[[0, -1]].softmax(
            0
        )[0]
        for steps in (0, 600)
    ]
    assert shares == pytest.approx([0.5, 0.9], abs=0.02)


def test_pruned_counts_back_off_instead_of_inflating_the_rest():
    x = torch.tensor([[0] * 6 + [1] * 3 + [2]])
    p = counted(x, order=1, smoothing=1, max_entries=1)(torch.tensor([[0, 1]])).exp()[0]
    assert p.tolist() == pytest.approx([(6 + 5 / 256) / 11, 5 / 256 / 11])
