import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlab.core.payload import Replies
from fedlab.pieces.averaging import WeightedMean


def weighted_mean(stacks, current, weigh=None):
    return WeightedMean().combine(stacks, current, weigh, 1)


def stack(counts, **arrays):
    arrays = {name: torch.as_tensor(values) for name, values in arrays.items()}
    return Replies(np.arange(len(counts)), arrays, scalars={"num-examples": torch.tensor(counts)})


def test_batch_norm_statistics_are_averaged_and_the_counter_stays_an_integer():
    current = {"mean": torch.tensor(9.0), "counter": torch.tensor(0)}
    result = weighted_mean([stack([10, 30], mean=[0.0, 4.0], counter=[3, 8])], current)
    assert result["mean"] == 3
    assert (result["counter"], result["counter"].dtype) == (8, torch.int64)


def test_zero_weights(caplog):
    current, replies = {"w": torch.tensor([7.0])}, {"w": [[1.0], [2.0]]}
    assert weighted_mean([stack([0, 10], **replies)], current)["w"] == 2
    assert not caplog.text
    assert weighted_mean([stack([0, 0], **replies)], current) is None
    assert "the model is unchanged" in caplog.text


@given(st.lists(st.integers(1, 99), min_size=1, max_size=12), st.integers(1, 5))
def test_any_cut_into_stacks_gives_numpys_average(counts, step):
    values = np.random.default_rng(0).normal(size=(len(counts), 2, 3))
    stacks = [
        stack(counts[i : i + step], w=values[i : i + step]) for i in range(0, len(counts), step)
    ]
    result = weighted_mean(stacks, {"w": torch.ones(2, 3).double()})
    np.testing.assert_allclose(result["w"], np.average(values, 0, counts), atol=1e-12)
    result = weighted_mean(stacks, {"w": torch.ones(2, 3).double()}, lambda s: s.examples**-0.5)
    np.testing.assert_allclose(
        result["w"], np.average(values, 0, np.power(counts, -0.5)), atol=1e-6
    )
