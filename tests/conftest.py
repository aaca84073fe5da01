import gc
import os
import random

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

from fedlab.nodes import node
from fedlab.runs import handed_out

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"
torch.set_num_threads(1)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Or each full collection, which some libraries ask for, walks all that has been imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def own_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flower-home"))
    node._load.cache_clear()  # it knows files by name, and the next test's have the same names
    handed_out._folders.clear()  # another test's run may have ended at this one's first weights
    monkeypatch.setenv("FEDLAB_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def seeded_global_generators():
    """A test's draws must not depend on which tests its worker ran before it."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def a_checkpoint_in_every_round(monkeypatch):
    """Or the machine's speed would decide which checkpoints a test finds."""
    monkeypatch.setattr("fedlab.config.schema.CHECKPOINT_SECONDS", 0)


@pytest.fixture
def no_charts(monkeypatch):
    """For tests of other things: drawing takes longer than a small run."""
    monkeypatch.setattr("fedlab.jobs.federated.page._charts", lambda *_: {})
    monkeypatch.setattr("fedlab.jobs.federated.job.pictures_of", lambda *_: {})


@pytest.fixture
def no_drawing(monkeypatch):
    """A recipe's charts are still set up, and not rendered."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: to.write(b"<svg/>"))
