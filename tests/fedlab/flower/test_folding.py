import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedlab.wire.folding import FOLDED, fold, unfold

names = st.text(min_size=1, max_size=6)
values = arrays.arrays(arrays.floating_dtypes(endianness="="), arrays.array_shapes(min_dims=0))


@given(
    st.dictionaries(names, values, min_size=1), st.dictionaries(names, st.floats(0, 1), min_size=1)
)
def test_unfolding_gives_back_the_same_records(tensors, metrics):
    content = RecordDict(
        {
            "arrays": ArrayRecord({name: Array(value) for name, value in tensors.items()}),
            "metrics": MetricRecord(metrics),
            "config": ConfigRecord({"accepted": [3, 2], "run": "a b"}),
        }
    )
    assert list(fold(content)) == [FOLDED]
    assert unfold(fold(content)) == content


def test_a_large_message_stays_in_flowers_own_pieces():
    content = RecordDict({"arrays": ArrayRecord([np.zeros(1 << 20)])})
    assert fold(content) is content
