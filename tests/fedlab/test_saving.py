from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlab import InputError
from fedlab.core import saving

LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
NESTED = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers() | st.tuples(st.text()), inner, max_size=3)
    ),
)


@given(NESTED)
def test_plain_values_come_back_with_their_types(content):
    saving.save("file", "thing", content)
    assert repr(saving.load("file", "thing")) == repr(content)


def test_tensors_and_arrays_come_back_whatever_their_layout():
    base = torch.arange(12.0).view(3, 4)
    tensors = [base, base, base.T, base[1, 1], base[:0], base.bfloat16(), base > 3]
    arrays = [base.numpy()[::-1], np.asfortranarray(base.numpy()), np.array(["Süd", "a"], object)]
    saving.save("deep/er/file", "thing", (tensors, arrays))
    loaded = saving.load("deep/er/file", "thing")
    torch.testing.assert_close(loaded[0], tensors, atol=0, rtol=0)
    for ours, theirs in zip(loaded[1], arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_an_object_is_refused_and_the_earlier_file_stays():
    saving.save("file", "thing", 1)
    with pytest.raises(InputError, match="A function cannot be saved"):
        saving.save("file", "thing", [lambda: 0])
    assert saving.load("file", "thing") == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p.unlink(), "no file"),
        (lambda p: p.write_bytes(p.read_bytes()[:-1]), "damaged"),
        (lambda p: p.write_bytes(p.read_bytes()[:-1] + b"\x01"), "damaged"),
        (lambda p: p.write_bytes(p.read_bytes().replace(b"4711", b"4712")), "damaged"),
        (lambda p: torch.save({}, p), "not a saved thing"),
        (lambda p: saving.save(p, "policy", 0), "holds a policy, not a thing"),
        (lambda p: p.write_bytes(p.read_bytes().replace(b'mat\\": 1', b'mat\\": 2')), "newer"),
    ],
)
def test_a_file_that_is_not_whole_is_refused(spoil, message):
    saving.save("file", "thing", [4711, torch.ones(3)])
    spoil(Path("file"))
    with pytest.raises(InputError, match=message):
        saving.load("file", "thing")
