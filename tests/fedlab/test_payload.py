import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlab.core.payload import Ragged, Replies, wire_bytes
from fedlab.wire import codec

DTYPES = [torch.float32, torch.float64, torch.int16, torch.int64, torch.bool]


@given(
    st.lists(st.integers(0, 1200), min_size=1, max_size=5),
    st.lists(st.integers(1, 3), max_size=4),
    st.sampled_from(DTYPES),
)
def test_wire_bytes_equal_flowers_own_count(counts, shape, dtype):
    dense = torch.zeros(len(counts), *shape, dtype=dtype)
    ragged = Ragged(torch.zeros(sum(counts), *shape, dtype=dtype), torch.tensor(counts))
    records = [codec.pack({"a.b": d, "rows": r}) for d, r in zip(dense, ragged.rows.split(counts))]
    assert wire_bytes({"a.b": dense, "rows": ragged}) == sum(r.count_bytes() for r in records)


def test_only_the_clients_with_bad_numbers_are_screened_out():
    replies = Replies(
        np.arange(5),
        {"w": torch.tensor([[3e38, 3e38], [0, torch.nan], [1, 1], [1, 1], [2, 2]])},
        {"r": Ragged(torch.tensor([1.0, 2.0, torch.inf, 4.0]), torch.tensor([1, 0, 2, 0, 1]))},
        {"loss": torch.tensor([0, 0, 0, -torch.inf, 0])},
    )
    kept = replies.only(replies.finite())
    assert kept.clients.tolist() == [0, 4]
    assert kept.ragged["r"].rows.tolist() == [1, 4]
