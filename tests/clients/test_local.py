import pytest
import torch
from torch.nn import functional as F

from tests.helpers import assemble, blobs, gap, module_of, samples_of, saved


@pytest.mark.parametrize("engine", ["local", "messages"])
def test_each_client_keeps_its_own_model_and_momentum_between_its_rounds(engine):
    keys = ("method=local", "train.momentum=0.9", "train.batch_size=null", "dtype=float64")
    federation = assemble(
        *keys, *saved(blobs([9, 4, 7, 12, 6, 5])), "fraction=0.34", f"engine={engine}"
    )
    cohorts = [federation.strategy.sample(r).tolist() for r in range(1, 5)]
    for server_round in range(1, 5):
        metrics = federation.train(server_round)
        assert metrics["bytes_up"] == metrics["bytes_down"] == 0

    turns = {c: [r for r, cohort in enumerate(cohorts) if c in cohort] for c in range(6)}
    assert any(
        len(rounds) > 1 and rounds[-1] - rounds[0] >= len(rounds) for rounds in turns.values()
    )
    for client, weights in federation.personal_models():
        module, (x, y) = module_of(federation, None, client % 4), samples_of(federation, client)
        optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
        for _ in turns[client]:
            optimizer.zero_grad()
            F.cross_entropy(module(x), y).backward()
            optimizer.step()
        assert gap(weights, module.state_dict()) < 1e-12
