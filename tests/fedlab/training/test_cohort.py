import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlab.data.federated import FederatedData, Shards
from fedlab.training.cohort import Cohort


def batches_by_client(sizes, clients, size, **options):
    rows = torch.arange(sum(sizes))
    data = FederatedData({"train": Shards(rows[:, None], rows, np.array(sizes))}, [], [], "", [])
    seen = {client: [] for client in clients}
    for batch in Cohort(np.array(clients), 1, 0, data, None).batches("train", size, **options):
        assert torch.equal(batch.x[..., 0], batch.y)
        for client, y, mask in zip(clients, batch.y, batch.mask):
            seen[client] += [y[mask].tolist()] if mask.any() else []
    return seen


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6).filter(any), st.integers(1, 12))
def test_an_epoch_visits_each_sample_once_whoever_else_is_in_the_stack(sizes, size):
    together = batches_by_client(sizes, list(range(len(sizes))), size, shuffle=True)
    for client, batches in together.items():
        start = sum(sizes[:client])
        visited = [row for batch in batches for row in batch]
        assert sorted(visited) == list(range(start, start + sizes[client]))
        assert all(len(batch) == size for batch in batches[:-1])
        assert batches == batches_by_client(sizes, [client], size, shuffle=True)[client]


def test_each_epoch_has_its_own_order():
    orders = [batches_by_client([20], [0], 20, shuffle=True, epoch=e)[0][0] for e in (0, 1)]
    assert orders[0] != orders[1] != list(range(20))
