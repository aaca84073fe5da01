import numpy as np
import pytest
import torch
from torch.nn import functional as F

import fedlab
from tests.helpers import assemble, blobs, custom, gap, module_of, samples_of, saved, trained


@pytest.mark.parametrize("engine", ["local", "messages"])
@pytest.mark.parametrize("model", [["model=linear"], ["model=mlp"], ["model=cnn"], custom("Tied")])
def test_full_batch_with_unequal_clients_is_centralised_gradient_descent(model, engine):
    arrays = blobs([1, 7, 90, 30, 4], shape=(1, 4, 4))
    keys = ("train.batch_size=null", "train.lr=0.5", "dtype=float64", f"engine={engine}")
    federation = trained(*model, *saved(arrays), *keys, rounds=10)

    module = module_of(federation)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)
    for _ in range(10):
        optimizer.zero_grad()
        F.cross_entropy(module(torch.tensor(arrays["x"])), torch.tensor(arrays["y"])).backward()
        optimizer.step()
    ours = module_of(federation, federation.strategy.model)
    assert gap(ours.state_dict(), module.state_dict()) < 1e-12


@pytest.mark.parametrize(
    ("keys", "optimizer"),
    [
        ([], lambda p: torch.optim.SGD(p, 0.05)),
        (["train.weight_decay=0.1"], lambda p: torch.optim.SGD(p, 0.05, weight_decay=0.1)),
        (
            ["train.momentum=0.8", "train.weight_decay=0.1"],
            lambda p: torch.optim.SGD(p, 0.05, momentum=0.8, weight_decay=0.1),
        ),
        (
            ["train.optimizer=adam", "train.weight_decay=0.1"],
            lambda p: torch.optim.Adam(p, 0.05, weight_decay=0.1),
        ),
    ],
)
@pytest.mark.parametrize(
    "model",
    [["model=mlp"], custom("Tied"), custom("RunningMean"), custom("hooked"), custom("MaxNorm")],
)
def test_matches_a_plain_torch_loop(model, keys, optimizer):
    sizes = [5, 21, 8, 13]
    common = ("train.lr=0.05", "train.batch_size=8", "train.epochs=2", "train.shuffle=false")
    federation = trained(*model, *saved(blobs(sizes)), *keys, *common, "dtype=float64", rounds=3)

    weights = module_of(federation).state_dict()
    for _ in range(3):
        results = []
        for client in range(len(sizes)):
            module = module_of(federation).train()
            module.load_state_dict(weights)
            stepper, (x, y) = optimizer(module.parameters()), samples_of(federation, client)
            for inputs, labels in 2 * list(zip(x.split(8), y.split(8))):
                stepper.zero_grad()
                F.cross_entropy(module(inputs), labels).backward()
                stepper.step()
            results.append(module.state_dict())
        weights = {k: sum(n * r[k] for n, r in zip(sizes, results)) / sum(sizes) for k in weights}
    assert gap(module_of(federation, federation.strategy.model).state_dict(), weights) < 1e-9


@pytest.mark.parametrize("engine", ["local", "messages"])
def test_bytes_are_those_of_the_npy_files_and_their_names(engine):
    metrics = assemble("model=linear", "fraction=0.3", f"engine={engine}").train(1)
    one_model = (128 + 4 * 64 * 10 + len("1.weight")) + (128 + 4 * 10 + len("1.bias"))
    assert metrics["bytes_up"] == metrics["bytes_down"] == 3 * one_model


def test_sampling_is_uniform():
    strategy = assemble("fraction=0.3").strategy
    counts = np.bincount(np.concatenate([strategy.sample(r) for r in range(1, 2001)]))
    assert np.abs(counts - 600).max() < 4 * np.sqrt(2000 * 0.3 * 0.7)


def test_a_mix_of_architectures_is_refused():
    with pytest.raises(fedlab.InputError, match="all clients need one architecture"):
        assemble("model=mixed")
