"""Frozen weights exist once, and are in no stack, message or checkpoint."""

from pathlib import Path

import pytest
import torch
from flwr.app import ArrayRecord
from safetensors.torch import load_file

import fedlab
from fedlab.composing.federated import compose
from fedlab.flower import client_app, strategy
from fedlab.models import frozen
from fedlab.rounds.federation import Federation
from fedlab.wire import codec
from fedlab.wire.grid import InProcessGrid
from fedlab.wire.post import require_agreement
from fedlab.wire.roster import Roster
from tests.helpers import assemble, blobs, gap, module_of, saved, trained

pytestmark = pytest.mark.usefixtures("no_charts")
HEAD_BYTES = 4 * (1000 * 3 + 3)


def keys_for(name):
    factory = f"model.factory={Path(__file__).with_name('frozen_bodies.py')}:{name}"
    return (*saved(blobs([9, 30, 4, 17])), "model=custom", factory)


@pytest.mark.parametrize("method", ["fedavg", "local"])
def test_messages_and_checkpoints_follow_the_head_and_saved_models_are_whole(method):
    result = fedlab.run(*keys_for("wide"), f"method={method}", "rounds=2", "out=run")
    assert (
        result.history[0]["bytes_down"] + result.history[0]["bytes_up"] < 2 * 4 * 1.1 * HEAD_BYTES
    )
    assert sum(file.stat().st_size for file in Path("run/checkpoint").iterdir()) < 20 * HEAD_BYTES
    name = "model" if method == "fedavg" else "personal/client-1"
    module, weights = module_of(assemble(*keys_for("wide"))), load_file(f"run/{name}.safetensors")
    body = module[0][2].weight.clone()
    module.load_state_dict(weights)
    assert torch.equal(module[0][2].weight, body)
    x = torch.from_numpy(blobs([9, 30, 4, 17])["x"]).float()
    predicted = fedlab.predict("run", "data.npz", client="1").probabilities
    assert predicted[: len(x)] == pytest.approx(module(x).softmax(1).detach().numpy(), abs=1e-6)


def test_every_copy_of_the_module_shares_its_frozen_weights():
    architecture = assemble(*keys_for("Residual")).setup.architectures[0]
    copy = architecture.copy_module()
    assert copy.middle.weight is architecture.module.middle.weight
    assert copy.first.weight is not architecture.module.first.weight


@pytest.mark.parametrize("engine", ["local", "messages"])
@pytest.mark.parametrize("model", ["wide", "Residual", "MovingAverage"])
def test_the_result_is_that_of_a_stored_run_which_still_sends_every_weight(model, engine):
    keys = (*keys_for(model), "dtype=float64", f"engine={engine}", "train.weight_decay=0.01")
    old = Federation.assemble(compose(keys, {"protocol": 1}), data=assemble(*keys).data)
    for server_round in (1, 2):
        old.train(server_round)
    new = trained(*keys, rounds=2)
    assert gap(new.strategy.saved_model(), old.strategy.model) < 1e-12
    assert len(old.strategy.model) - len(new.strategy.model) == (4 if model == "wide" else 2)


def test_a_frozen_weight_that_the_module_edits_later_stops_the_run():
    with pytest.raises(fedlab.RunError, match="make it a buffer"):
        trained(*keys_for("RarelyEdited"), "train.epochs=9", rounds=2)


def test_other_frozen_values_are_refused_on_resume_in_predict_and_on_a_node(monkeypatch):
    keys = keys_for("wide")
    fedlab.run(*keys, "rounds=1", "out=run")
    monkeypatch.setenv("BODY_SCALE", "1.001")
    with pytest.raises(fedlab.InputError, match="frozen weights are not those"):
        fedlab.resume("run", "rounds=2")
    with pytest.raises(fedlab.InputError, match="frozen weights are not those"):
        fedlab.predict("run", "data.npz")
    server = assemble(*keys).server
    monkeypatch.delenv("BODY_SCALE")
    roster = Roster(InProcessGrid(client_app(*keys), 4), server.setup.given)
    roster.gather()
    with pytest.raises(fedlab.InputError, match="frozen weights on this node"):
        require_agreement(server.setup, roster)


def test_a_sketch_ignores_rounding_and_notices_any_one_weight():
    weights = {"a": torch.randn(300, 400) / 20, "b": torch.randn(300)}
    before = frozen.sketch(weights)
    rounded = {name: w.nextafter(torch.randn_like(w)) for name, w in weights.items()}
    assert frozen.are_alike(before, frozen.sketch(rounded))
    assert not frozen.are_alike(before, frozen.sketch(weights | {"a": weights["a"].half()}))
    for place in torch.randint(120_000, (30,)):
        edited = weights["a"].flatten().index_add(0, place, torch.tensor([0.002]))
        assert not frozen.are_alike(before, frozen.sketch(weights | {"a": edited}))


def test_flowers_loop_gets_whole_models_and_cannot_replace_frozen_weights():
    keys = keys_for("Residual")
    grid = InProcessGrid(client_app(*keys), 4)
    whole = codec.unpack(strategy(grid, *keys).start(grid, ArrayRecord(), 2).arrays, "cpu")
    assert gap(whole, trained(*keys, rounds=2).strategy.saved_model()) < 1e-6
    whole["middle.bias"] += 1
    with pytest.raises(fedlab.InputError, match="which is frozen"):
        strategy(grid, *keys).start(grid, codec.pack(whole), 1)
