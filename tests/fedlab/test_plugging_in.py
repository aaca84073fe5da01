"""A new data set, model, task or piece is a class and a YAML file, and edits nothing else."""

import shutil
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch
from torch import nn

import fedlab
from clients.fedavg import FedAvgClient
from fedlab.composing import federated
from fedlab.config import catalog
from fedlab.data.keys import HeldOutData
from fedlab.methods import Method
from fedlab.models.build import ModelChoice
from fedlab.pieces.base import Piece, UploadTransform
from fedlab.pieces.robust import RobustRule
from fedlab.readers.dataset import Dataset, Samples
from fedlab.tasks.regression import Regression
from strategies.fedavg import FedAvg
from tests.helpers import assemble, gap, trained


class Skewed(HeldOutData):
    """Targets whose median is 0 and whose mean is 3."""

    def read(self):
        x = np.random.default_rng(0).uniform(size=(600, 2))
        values = np.where(np.arange(600) % 10 < 3, 10.0, 0.0)
        return Dataset(Samples(x, np.zeros(600, np.int64), values=values), None, ["value"])


class Affine(ModelChoice):
    def build(self, input_shape, outputs):
        return nn.Linear(input_shape[0], outputs)


class ForMedians(Affine):
    task = "median"


class MedianRegression(Regression):
    def losses(self, outputs, y):
        return (outputs[..., 0] - y).abs()


class MedianClient(FedAvgClient):
    task = "median"


class Standstill(RobustRule):
    def step(self, updates):
        return torch.zeros_like(updates[0])


class Halves(Piece, UploadTransform):
    def upload(self, start):
        return self

    def encode(self, arrays, clients, rng):
        return {name: value.half() for name, value in arrays.items()}

    def decode(self, replies):
        return replace(replies, arrays={name: v.float() for name, v in replies.arrays.items()})

    screened = decode


def build():
    return Method(FedAvg, MedianClient)


DATA_KEYS = "validation: 0\nmax_train: null\nmax_test: null\npool: 1\ntest: 0.2\n"
ADDED = {
    "data/skewed": Skewed,
    "model/affine": Affine,
    "model/for_medians": ForMedians,
    "task/median": MedianRegression,
    "aggregator/standstill": Standstill,
    "compression/halves": Halves,
}


@pytest.fixture(autouse=True)
def added_files(tmp_path, monkeypatch):
    folder = shutil.copytree(catalog.CONFIG_DIR, tmp_path / "conf")
    for name, added in ADDED.items():
        text = f"name: {name.partition('/')[2]}\nclass: {added.__module__}:{added.__name__}\n"
        (folder / f"{name}.yaml").write_text(text + (DATA_KEYS if added is Skewed else ""))
    monkeypatch.setattr(catalog, "CONFIG_DIR", folder)
    monkeypatch.setattr(catalog, "import_ours", import_module)
    yield
    catalog.entry.cache_clear()
    federated._defaults.cache_clear()


def test_a_data_set_a_model_and_a_task():
    def mean_prediction(federation):
        weights = federation.strategy.model
        return float(weights["weight"].sum() / 2 + weights["bias"])

    assert mean_prediction(trained("data=skewed", "model=affine", rounds=15)) == pytest.approx(
        3, abs=0.4
    )
    own = ("method=custom", f"method.factory={__file__}:build", "model=for_medians")
    assert mean_prediction(trained("data=skewed", *own, rounds=15)) == pytest.approx(0, abs=0.4)
    with pytest.raises(fedlab.InputError, match="model=for_medians does not go with method=fedavg"):
        assemble("data=skewed", "model=for_medians")


def test_a_new_model_can_be_a_member_of_a_mix():
    members = "model.members=[{name:affine},{name:mlp}]"
    labels = [a.label for a in assemble("method=local", "data=skewed", members).setup.architectures]
    assert labels == ["affine", "mlp [64]"]


def test_an_aggregator_and_an_upload_transform():
    assert (
        gap(trained("aggregator=standstill", rounds=1).strategy.model, assemble().strategy.model)
        == 0
    )
    plain, halved = assemble(), assemble("compression=halves")
    assert halved.train(1)["bytes_up"] / plain.train(1)["bytes_up"] == pytest.approx(0.5, abs=0.02)
    assert 0 < gap(plain.strategy.model, halved.strategy.model) < 1e-3
