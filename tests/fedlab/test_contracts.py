"""A method of the user's own, and whether the contracts catch the usual mistakes in one."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

import fedlab
from fedlab.cli import commands
from fedlab.core.metrics import RESERVED_METRICS
from fedlab.flower.export import export_app
from tests.helpers import blobs, command, gap, saved, trained
from tests.nodes import require_same_run

pytestmark = pytest.mark.usefixtures("no_charts")
EXAMPLE = Path(__file__).parents[2] / "examples" / "own_method.py"
OWN = ("method=custom", "method.factory=mine.py:build")
TEMPLATE = """
import torch
from fedlab.methods import Client, Method, Update
from strategies.fedavg import FedAvg

class Server(FedAvg):
    calls = 0
    def aggregate(self, replies):
        {server}

class Mine(Client):
    def train(self, cohort, received, state):
        model = cohort.copies(received.shared)
        scalars, bias = self.fit(cohort, model), model.weights["1.bias"]
        {client}
        return Update(scalars, model.weights)

def build():
    return Method(Server, Mine)
"""


def write_method(server="return super().aggregate(replies)", client="pass"):
    Path("mine.py").write_text(TEMPLATE.format(server=server, client=client))
    return (*OWN, *saved(blobs([20, 20])), "model=linear")


def test_the_example_is_fedprox_on_the_batched_path_resumed_and_as_an_app():
    shutil.copy(EXAMPLE, "mine.py")
    keys = ("method.mu=0.5", "dtype=float64", "data.max_train=300")
    fedlab.run(*OWN, *keys, "rounds=1", "out=own")
    result = fedlab.resume("own", "rounds=3")
    assert result.summary["architectures"][0]["path"] == "batched (dense layers, compiled)"
    ours = trained("method=fedprox", *keys, rounds=3).strategy.model
    assert gap(load_file("own/model.safetensors"), ours) < 1e-12
    export_app(Path("app"), [*OWN, *keys, "rounds=3", "out=ran"], None)
    Path("mine.py").unlink()
    Path("strategies.py").write_text("raise SystemExit('the wrong one')")
    assert command("flower", "app", "--nodes", "2").returncode == 0
    require_same_run("own", "ran")


def test_the_command_passes_the_example(capsys):
    assert commands.main(["check", "method=custom", f"method.factory={EXAMPLE}:build"]) == 0
    assert capsys.readouterr().out.count("holds") == 6


@pytest.mark.parametrize(
    ("mistake", "contract"),
    [
        ({"client": "bias += 1e-6 * torch.randn_like(bias)"}, "determinism"),
        ({"client": "bias -= bias.mean(0)"}, "engine agreement"),
        ({"client": "bias += 1 / cohort.sizes()[:, None]"}, "empty and tiny clients"),
        ({"server": "pass"}, "learning"),
        (
            {
                "server": "super().aggregate(replies); self.calls += 1; "
                "self.model['1.bias'] /= self.calls"
            },
            "resume",
        ),
        (
            {
                "server": "replies = list(replies); "
                "assert sum(len(r.clients) for r in replies) > 2; "
                "super().aggregate(replies)"
            },
            "partial participation",
        ),
    ],
)
def test_each_contract_catches_its_mistake(mistake, contract):
    broken = [name for name, breach in fedlab.check(*write_method(**mistake)).items() if breach]
    assert broken[0] == contract


def test_no_epsilon_is_reported_for_a_method_that_goes_around_the_average():
    keys = write_method("self.model = {n: w[0] for n, w in next(replies).arrays.items()}")
    Path("schema.yaml").write_text("classes: [0, 1, 2]")
    with pytest.raises(fedlab.RunError, match=r"should call self\.average once"):
        fedlab.run(*keys, "privacy=dp", "data.schema=schema.yaml")


def test_a_resume_says_that_the_code_changed():
    keys = write_method()
    fedlab.run(*keys, "rounds=1", "out=run")
    write_method(client="pass  # only a comment")
    assert "changed" not in str(fedlab.resume("run", "rounds=2").summary["notes"])
    write_method(client="bias *= 2")
    assert "changed during this run" in fedlab.resume("run", "rounds=3").summary["notes"][0]
    assert "changed during this run" in fedlab.resume("run", "rounds=4").summary["notes"][0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def build(): return 1", r"should return fedlab\.methods\.Method"),
        (
            "from fedlab.methods import *\ndef build(): return Method(Strategy, Client)",
            "define aggregate",
        ),
        ("def build(): raise KeyError('k')", "raised KeyError"),
        ("def make(): pass", "no function build"),
    ],
)
def test_a_bad_file_is_refused(source, message):
    Path("mine.py").write_text(source)
    with pytest.raises(fedlab.InputError, match=message):
        fedlab.run(*OWN)


def returning(metrics):
    return f"super().aggregate(replies); return {metrics}"


def sending(*names, value="0.25"):
    return f"scalars |= {{n: torch.full((len(cohort),), {value}) for n in {names}}}"


@pytest.mark.parametrize("engine", ["local", "messages"])
def test_a_methods_own_metrics_keep_their_values(engine):
    server = returning("{'a': torch.ones(1).numpy()[0] / 8, 'b': torch.tensor([3]), 'c': True}")
    keys = write_method(server, sending("total/drift", "peak/kl_loss"))
    metrics = fedlab.run(*keys, "rounds=1", f"engine={engine}").metrics
    assert [metrics[n] for n in ("a", "b", "c", "drift", "kl_loss")] == [0.125, 3, 1, 0.5, 0.25]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"server": returning("{'loss': 1.0}")}, "returned loss, one of fedlab's own"),
        ({"server": returning("{'val_r2': 1.0}")}, "returned val_r2"),
        ({"server": returning("{'norms': torch.ones(2)}")}, "'norms' should be one number"),
        ({"server": returning("{'phase': 'warm'}")}, "'phase' should be one number"),
        ({"server": returning("0.5")}, "a dict of metrics, not float"),
        ({"client": sending("peak/rmse")}, "peak/rmse would replace"),
        ({"client": sending("peak/x", "total/x")}, "would be the same metric"),
    ],
)
def test_a_metric_that_would_pass_for_another_or_is_no_number_is_refused(mistake, message):
    with pytest.raises(fedlab.RunError, match=message):
        fedlab.run(*write_method(**mistake), "rounds=1")


@pytest.mark.parametrize(
    "keys",
    [
        ("attack.eps=0.1", "aggregator=krum", "aggregator.faulty=3", "faults.dropout=0.4"),
        ("data=file", "data.path=values.npz"),
    ],
)
def test_every_metric_of_ours_is_reserved(keys):
    saved(blobs([20, 20]) | {"y": [0.5, 1.5] * 20}, "values.npz")
    (row,) = fedlab.run(*keys, "model=linear", "data.validation=0.2", "rounds=1").history
    assert row.keys() <= RESERVED_METRICS
