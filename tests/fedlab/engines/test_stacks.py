import gc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlab.engines.stacks import cut_stacks
from tests.helpers import assemble, blobs, gap, saved, trained


@given(
    st.lists(st.integers(0, 500), min_size=1, max_size=60),
    st.sampled_from([None, 1, 16, 100]),
    st.integers(100, 10**6),
)
def test_stacks_hold_every_client_once_largest_first_and_within_budget(sizes, batch, budget):
    sizes = np.array(sizes)
    stacks = cut_stacks(np.arange(len(sizes)), sizes, batch, 50, 4, budget)
    assert sorted(np.concatenate(stacks)) == list(range(len(sizes)))
    for stack in stacks:
        assert (np.diff(sizes[stack]) <= 0).all()
        assert (len(stack) - 1) * (50 + 4 * min(sizes[stack[0]], batch or 500)) <= budget


@pytest.mark.parametrize("method", ["fedavg", "rfl"])
def test_the_cut_does_not_change_the_result(method, monkeypatch):
    keys = (f"method={method}", "model=mlp", *saved(blobs([5, 40, 17, 3, 22, 9])), "dtype=float64")
    whole = trained(*keys, rounds=3).snapshot()
    monkeypatch.setattr("fedlab.engines.stacks.CPU_STACK", 1500)
    assert gap(trained(*keys, rounds=3).snapshot(), whole) < 1e-10


@pytest.mark.parametrize("engine", ["local", "messages"])
def test_rounds_leave_nothing_behind(engine):
    def alive():
        objects = gc.get_objects()
        return [sum(type(o).__name__ == kind for o in objects) for kind in ("Tensor", "Array")]

    federation = assemble("method=rfl", "method.server_steps=2", "model=mlp", f"engine={engine}")
    counts = []
    for server_round in range(1, 13):
        federation.train(server_round)
        federation.evaluate(server_round)
        if server_round in (4, 12):
            gc.collect()
            counts.append(alive())
    assert counts[0] == counts[1]
    assert counts[0][0] > 0
    assert torch.is_tensor(federation.strategy.state["network"])
