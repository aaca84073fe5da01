"""Methods that run without an error and are wrong, which `fedlab check` must fail."""

from pathlib import Path

import pytest
import torch

import fedlab
from fedlab.checking.contracts import check_each
from tests.helpers import assemble, blobs, gap, saved

DITTO = """
from fedlab.methods import Client, Method, Update, backpropagate
from strategies.fedavg import FedAvg

class Ditto(Client):
    def initial_state(self, architecture):
        return dict(architecture.weights)

    def personal_weights(self, state):
        return state

    def train(self, cohort, received, state):
        def own_loss(model, batch):
            distance = sum(
                (w - received.shared[name]).square().reshape(len(batch), -1).sum(1)
                for name, w in model.parameters.items()
            )
            return self.loss(model, batch) + 0.05 * distance

        self.fit(cohort, cohort.model(state), backpropagate(own_loss))
        model = cohort.copies(received.shared)
        scalars = self.fit(cohort, model, backpropagate(self.loss))
        return Update(scalars, model.weights, state=state)

def build():
    return Method(FedAvg, Ditto)
"""
OWN, SHARED = "        self.fit(cohort, cohort.model(state)", "        model = cohort.copies"


def ditto(*edits):
    source = DITTO
    for old, new in edits:
        assert source.count(old) == 1
        source = source.replace(old, new)
    Path("mine.py").write_text(source)
    return [
        "method=custom",
        "method.factory=mine.py:build",
        "model=linear",
        *saved(blobs([30, 30])),
    ]


def before(place, line):
    return place, f"        {line}\n{place}"


def test_a_right_ditto_passes():
    assert not any(fedlab.check(*ditto()).values())


FORGETS = (", state=state", "")
MISTAKES = {
    "forgets its state": ([FORGETS], "learning", "state=state"),
    "forgets a copy of it": (
        [FORGETS, before(OWN, "state = {n: w.clone() for n, w in state.items()}")],
        "learning",
        "no client's state ever changed",
    ),
    "forgets a part of it": (
        [("state=state", "state={'1.weight': state['1.weight']}")],
        "learning",
        "train changed 1.bias",
    ),
    "negates its own loss": (
        [("return self.loss", "return -self.loss")],
        "learning",
        "the loss of the predictions",
    ),
    "negates the shared loss": (
        [("backpropagate(self.loss)", "backpropagate(lambda m, b: -self.loss(m, b))")],
        "learning",
        "the loss of the global model",
    ),
    "trains on test batches": (
        [before(SHARED, "list(cohort.batches('test'))")],
        "learning",
        'cannot read the split "test"',
    ),
    "reads the test split": (
        [before(SHARED, "cohort.data.splits['test'].x")],
        "learning",
        'cannot read the split "test"',
    ),
    "works for one client only": (
        [before(SHARED, "cohort.sizes().item()")],
        "engine agreement",
        "a stack of clients failed, though each ran alone",
    ),
}


@pytest.mark.parametrize(("edits", "contract", "message"), MISTAKES.values(), ids=MISTAKES)
def test_each_mistake_breaks_a_contract(edits, contract, message):
    name, breach = next((n, b) for n, b in check_each(ditto(*edits), None) if b)
    assert name == contract
    assert message in breach


@pytest.mark.parametrize("engine", ["engine=local", "engine=messages"])
def test_no_run_trains_on_the_test_split(engine):
    keys = ditto(before(SHARED, "list(cohort.batches('test'))"))
    with pytest.raises(fedlab.RunError, match="test samples are for scoring alone"):
        assemble(*keys, engine).train(1)


@pytest.mark.parametrize("engine", ["engine=local", "engine=messages"])
def test_scoring_cannot_pass_anything_on_to_training(engine, monkeypatch):
    federation = assemble(*ditto(), engine)
    evaluate, start = federation.client.evaluate, federation.snapshot()

    def keeping(cohort, received, state):
        update = evaluate(cohort, received, state)
        update.state.update({name: torch.ones_like(value) for name, value in state.items()})
        return update

    monkeypatch.setattr(federation.client, "evaluate", keeping)
    assert "accuracy" in federation.evaluate(0)[0]
    assert gap(federation.snapshot(), start) == 0


def test_replies_that_are_read_twice_stop_the_run():
    server = """
class Twice(FedAvg):
    def aggregate(self, replies):
        examples = sum(stack.examples.sum() for stack in replies)
        return super().aggregate(replies) | {"examples": examples}

def build():
    return Method(Twice, Ditto)
"""
    keys = ditto(("def build():\n    return Method(FedAvg, Ditto)", server))
    with pytest.raises(fedlab.RunError, match="reads its replies a second time"):
        fedlab.run(*keys, "rounds=1")
