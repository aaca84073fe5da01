import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlab.core.payload import Replies
from fedlab.core.randomness import Stream
from fedlab.core.screening import Refused
from fedlab.pieces.compression import Quantised, TopK
from tests.helpers import assemble

START = {"a": torch.ones(3, 5).double(), "b": torch.ones(()).double(), "c": torch.ones(7).double()}


def sent_through(compressor, clients, seed, same=False):
    """The clients' updates as [clients, 23], before and after."""
    generator = torch.Generator().manual_seed(seed)
    drawn = {
        n: torch.randn(clients, *w.shape, generator=generator).double() for n, w in START.items()
    }
    arrays = {n: 1 + (v[:1].expand_as(v) if same else v) for n, v in drawn.items()}
    ids = np.arange(clients)
    packed = Replies(ids, compressor.encode(arrays, ids, Stream.of(seed, clients=ids)))
    compressor.screened(packed)
    return [
        np.hstack([each[name].reshape(clients, -1).numpy() - 1 for name in START])
        for each in (arrays, compressor.decode(packed).arrays)
    ]


@given(st.integers(1, 23), st.integers(0, 99))
def test_top_k_keeps_the_largest_and_nothing_else(k, seed):
    before, after = sent_through(TopK(START, k / 23), 3, seed)
    largest = (-abs(before)).argsort(1).argsort(1) < k
    assert after == pytest.approx(before * largest)


@given(st.integers(1, 16), st.integers(0, 99))
def test_quantising_errs_by_less_than_a_level(bits, seed):
    before, after = sent_through(Quantised(START, bits), 3, seed)
    for part in (slice(15), slice(15, 16), slice(16, 23)):
        level = np.ptp(before[:, part], axis=1, keepdims=True) / (2**bits - 1)
        assert (abs(after - before)[:, part] <= level + 1e-12).all()
        assert len(set(after[0, part])) <= 2**bits


def test_quantising_is_unbiased():
    before, after = sent_through(Quantised(START, 1), 20_000, 0, same=True)
    assert abs(after - before).mean() > 0.3
    assert after.mean(0) == pytest.approx(before[0], abs=0.05)


@pytest.mark.parametrize("compressor", [TopK(START, 0.1), Quantised(START, 4)])
def test_a_nan_is_not_compressed_away(compressor):
    arrays = {name: torch.stack([w, 2 * w]) for name, w in START.items()}
    arrays["c"][1, 6] = torch.nan
    packed = compressor.encode(arrays, np.arange(2), Stream.of(0, clients=np.arange(2)))
    assert Replies(np.arange(2), packed).finite().tolist() == [True, False]


def test_a_position_outside_the_model_is_refused():
    packed = {
        "packed/values": torch.ones(1, 1).double(),
        "packed/places": torch.tensor([[23]]).int(),
    }
    with pytest.raises(Refused, match="outside"):
        TopK(START, 0.01).screened(Replies(np.arange(1), packed))


@pytest.mark.parametrize(
    ("keys", "payload"),
    [
        ("compression=topk", 65 * (4 + 4) + len("packed/values" + "packed/places")),
        (
            "compression=quantise compression.bits=3",
            244 + 2 * 2 * 4 + len("packed/codes" + "packed/ranges"),
        ),
    ],
)
@pytest.mark.parametrize("engine", ["local", "messages"])
def test_bytes_are_those_of_the_packed_arrays(keys, payload, engine):
    run = assemble("model=linear", "data.max_train=50", f"engine={engine}", *keys.split())
    assert run.train(1)["bytes_up"] == 10 * (payload + 2 * 128)  # 650 weights, two .npy headers
