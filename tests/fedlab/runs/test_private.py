"""What a private run's folder holds, and what its epsilon counts."""

import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from opacus.accountants import PRVAccountant

import fedlab
from fedlab.jobs.federated.private import erase_secrets_below
from fedlab.pieces import privacy
from fedlab.rounds.federation import Federation
from fedlab.runs.checkpoints import Checkpoints
from tests.helpers import contents
from tests.nodes import Network

pytestmark = pytest.mark.usefixtures("no_charts")
PRIVATE = ("privacy=dp", "privacy.noise=3", "model=linear", "workers=1")


@pytest.fixture
def keys():
    return (*PRIVATE, "data.max_train=60", "clients=3", "out=run")


@pytest.fixture
def noises(monkeypatch):
    """The secret and the first numbers of each draw of noise."""
    drawn, uniform = [], privacy.PrivateMean._uniform

    def recorded(self, purpose, count):
        draws = uniform(self, purpose, count)
        if purpose.startswith("noise"):
            drawn.append((self.secret, tuple(draws[:4])))
        return draws

    monkeypatch.setattr(privacy.PrivateMean, "_uniform", recorded)
    return drawn


def epsilon_after(rounds):
    accountant = PRVAccountant()
    accountant.history = [(3.0, 1.0, rounds)]
    return pytest.approx(accountant.get_epsilon(1e-5))


def failing_in(monkeypatch, method, server_round):
    original = getattr(Federation, method)

    def failing(self, number):
        if number == server_round:
            raise ValueError("a crash")
        return original(self, number)

    monkeypatch.setattr(Federation, method, failing)


def holds(secret, folder="."):
    return any(secret in content for content in contents(folder).values())


def test_no_secret_is_stored_and_no_noise_returns(keys, noises, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(fedlab.RunError):  # noqa: PT012
        failing_in(patch, "evaluate", 3)
        fedlab.run(*keys, "rounds=4")
    assert not holds(noises[0][0])
    # The lost round's weights never left the process.
    assert fedlab.resume("run").metrics["epsilon"] == epsilon_after(4)
    assert fedlab.resume("run", "rounds=6").metrics["epsilon"] == epsilon_after(6)
    assert len({draws for _, draws in noises}) == len(noises) == 7
    assert not any(holds(secret) for secret, _ in noises)


@pytest.mark.parametrize("lost", ["the latest", "all", "all and the ledger"])
def test_rounds_that_are_repeated_after_a_model_was_saved_count_twice(keys, lost):
    fedlab.run(*keys, "rounds=3")
    if lost == "the latest":
        Path("run/checkpoint/round-000003.safetensors").write_bytes(b"")
    else:
        shutil.rmtree("run/checkpoint")
    if lost.endswith("ledger"):
        Path("run/privacy.json").write_text("?")
    repeated = 1 if lost == "the latest" else 3
    for rounds in (4, 5):
        metrics = fedlab.resume("run", f"rounds={rounds}").metrics
        assert metrics["epsilon"] == epsilon_after(rounds + repeated)
        assert metrics["repeated_rounds"] == repeated


def test_a_round_that_real_nodes_have_seen_counts_even_if_it_is_lost(noises, monkeypatch):
    network = Network(*PRIVATE, "data.max_train=60")
    for node in network.configs.values():
        del node["data-path"]
    with monkeypatch.context() as patch, pytest.raises(fedlab.RunError):  # noqa: PT012
        failing_in(patch, "evaluate", 2)
        network.run_on_server("rounds=3")
    assert network.run_on_server("rounds=3").metrics["epsilon"] == epsilon_after(4)
    assert len({draws for _, draws in noises}) == 4
    assert not any(holds(secret) for secret, _ in noises)


def test_states_and_personal_models_are_for_their_owner_alone(keys):
    umask = os.umask(0)
    try:
        fedlab.run(*keys, "method=fedrep", "model=mlp", "rounds=2")
    finally:
        os.umask(umask)
    files = list(Path("run/checkpoint").iterdir())
    assert Path("run/checkpoint/states-0.bin") in files
    for path in (Path("run/checkpoint"), Path("run/personal"), *files):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


@pytest.fixture
def secret(keys):
    """That of a complete run, stored as the first release did, in damaged files too."""
    fedlab.run(*keys, "rounds=2")
    secret, checkpoints = bytes(range(100, 132)), Checkpoints(Path("run"))
    stored = {"privacy/secret": torch.tensor(list(secret), dtype=torch.uint8)}
    for old in map(checkpoints.read, (1, 2)):
        checkpoints.save(replace(old, tensors=old.tensors | stored))
    for path in (*Path("run/checkpoint").glob("*.parity"), Path("run/privacy.json")):
        path.unlink()
    shutil.copy(checkpoints.path(2), "run/checkpoint/.round-000003.safetensors.0123abcd.partial")
    checkpoints.path(1).write_bytes(b"damage" + checkpoints.path(1).read_bytes())
    assert holds(secret)
    return secret


def test_a_sweep_or_a_server_erases_the_secrets_of_its_old_runs(secret):
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("protocol: 2", "protocol: 1"))
    erase_secrets_below(Path())
    assert not holds(secret)
    assert Checkpoints(Path("run")).latest().round == 2


@pytest.mark.parametrize("more", [(), ("rounds=3",)], ids=["complete", "extended"])
def test_a_resume_erases_the_secret_that_the_first_release_stored(secret, more, noises):
    assert fedlab.resume("run", *more).metrics["epsilon"] == epsilon_after(2 + len(more))
    assert not holds(secret)
    assert secret not in [used for used, _ in noises]
