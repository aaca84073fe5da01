import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedlab.core.randomness import Stream

DOUBLE = torch.empty(0, dtype=torch.float64)


def test_a_stream_is_splitmix64():
    first_outputs = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # for seed 0
    assert Stream(np.zeros(1, np.uint64)).bits(3)[0].tolist() == first_outputs


@given(st.integers(0, 2**63 - 1), st.integers(0, 40), st.integers(1, 40))
def test_a_draw_depends_on_neither_company_nor_length_nor_dtype(seed, skip, count):
    together = Stream.of(seed, 3, np.array([9, 4, 7])).child("a", 1).uniform((100,), DOUBLE)
    alone = Stream.of(seed, 3, np.array([4])).child("a").child(1)
    assert torch.equal(alone.uniform((count,), DOUBLE, skip)[0], together[1, skip : skip + count])
    assert torch.equal(alone.uniform((100,), DOUBLE.float())[0].double(), together[1])


def test_neighbouring_streams_are_independent():
    streams = [
        Stream.of(seed, server_round, clients).child(*labels)
        for seed in (0, 1)
        for server_round in (0, 1)
        for clients in (None, np.arange(3))
        for labels in ((), ("a",), ("b",), (0,), (1,), (0, 1), (1, 0))
    ]
    draws = torch.cat([stream.uniform((4000,), DOUBLE) for stream in streams])
    correlations = np.corrcoef(draws) - np.eye(len(draws))
    assert np.abs(correlations).max() < 5 / np.sqrt(4000)


@pytest.mark.parametrize(("draw", "law"), [(Stream.uniform, "uniform"), (Stream.normal, "norm")])
def test_distributions(draw, law):
    values = draw(Stream.of(1, 2, np.arange(100)), (500,), DOUBLE)
    assert stats.kstest(values.flatten(), law).pvalue > 0.01
    assert abs(np.corrcoef(values[:, 1:].flatten(), values[:, :-1].flatten())[0, 1]) < 0.02


@given(st.integers(1, 10**7), st.integers(1, 900), st.integers(0, 99))
def test_a_subset_has_its_size_and_no_repeats(population, size, seed):
    chosen = Stream.of(seed).subset(population, size := min(size, population))
    assert (len(chosen), chosen.dtype) == (size, np.int64)
    assert (np.diff(chosen, prepend=-1, append=population) > 0).all()


def test_a_subset_of_a_large_population_is_uniform():
    draws = [Stream.of(0, server_round).subset(5000, 600) for server_round in range(300)]
    counts = np.bincount(np.concatenate(draws), minlength=5000)
    spread = ((counts - 36) ** 2).sum() / (36 * (1 - 0.12))  # without replacement
    assert 0.001 < stats.chi2.cdf(spread, 4999) < 0.999
