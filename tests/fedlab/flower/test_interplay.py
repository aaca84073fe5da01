"""Our halves beside Flower's own."""

import random

import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp import strategy as stock

from fedlab.flower import client_app, strategy
from fedlab.support.errors import InputError
from fedlab.wire import codec
from fedlab.wire.grid import InProcessGrid
from tests.helpers import (
    ATTACK_VARIANTS,
    METHODS,
    OTHER_METHODS,
    assemble,
    blobs,
    cases,
    gap,
    saved,
    trained,
)

SIZES = [9, 30, 4, 17]


class Shuffling(InProcessGrid):
    """Nodes and replies come in any order, as on a real network."""

    def get_node_ids(self):
        return random.Random(0).sample(super().get_node_ids(), len(self.contexts))

    def send_and_receive(self, messages, *, timeout=None):
        return super().send_and_receive(messages)[::-1]


@pytest.mark.parametrize("method", cases(METHODS, *ATTACK_VARIANTS, "fml", "fedproto", "local"))
def test_flowers_own_loop_runs_our_strategies_in_a_server_app(method):
    keys = (*method, *saved(blobs(SIZES)), "fraction=0.75", "dtype=float64")
    server, results = ServerApp(), []

    @server.main()
    def main(grid, context):
        ours = strategy(grid, *keys)
        assert isinstance(ours, stock.Strategy)
        results.append(ours.start(grid, ArrayRecord(), num_rounds=5))

    server(Shuffling(client_app(*keys), 4), Context(1, 1, {}, RecordDict(), {}))
    batched = trained(*keys, rounds=5)
    assert dict(results[0].evaluate_metrics_clientapp[5]) == pytest.approx(
        batched.evaluate(5)[0], abs=1e-8
    )
    if batched.strategy.model:
        assert gap(codec.unpack(results[0].arrays, "cpu"), batched.strategy.model) < 1e-8


@pytest.mark.parametrize("method", cases(OTHER_METHODS, "neural_experts", "modular_experts"))
def test_flowers_own_loop_runs_the_methods_that_train_no_classifier(method):
    keys = (*method, "dtype=float64", "rounds=4")
    halves = assemble(*keys)
    grid = Shuffling(client_app(*keys), len(halves.setup.clients))
    result = strategy(grid, *keys).start(grid, ArrayRecord(), 4)
    assert gap(codec.unpack(result.arrays, "cpu"), trained(*keys, rounds=4).strategy.model) < 1e-8


def test_flowers_own_fedavg_runs_our_clients_to_the_same_weights():
    keys = (*saved(blobs(SIZES)), "dtype=float64")
    halves = assemble(*keys)
    grid = InProcessGrid(client_app(*keys), 4)
    result = stock.FedAvg(fraction_evaluate=0).start(grid, codec.pack(halves.strategy.model), 5)
    assert gap(codec.unpack(result.arrays, "cpu"), trained(*keys, rounds=5).strategy.model) < 1e-12


def test_the_callers_initial_arrays_are_the_starting_point():
    keys = ("method=fal_moreau", "train.lr=0", *saved(blobs(SIZES)))
    halves = assemble(*keys)
    given = {name: weight + 1 for name, weight in halves.strategy.model.items()}
    grid = InProcessGrid(client_app(*keys), 4)
    assert (
        gap(
            codec.unpack(strategy(grid, *keys).start(grid, codec.pack(given), 2).arrays, "cpu"),
            given,
        )
        == 0
    )


@pytest.mark.parametrize("method", ["fedavg", "rfl", "fal_moreau"])
def test_batched_byte_counts_equal_what_a_mod_sees(method):
    keys = (f"method={method}", *saved(blobs(SIZES)), "dtype=float64")
    batched, seen = assemble(*keys), {"bytes_down": 0, "bytes_up": 0}
    inner, outer = client_app(*keys), ClientApp()

    @outer.train()
    def count(message, context):
        reply = inner(message, context)
        for key, content in (("bytes_down", message.content), ("bytes_up", reply.content)):
            records = [r for r in content.values() if isinstance(r, ArrayRecord)]
            seen[key] += sum(len(n) + len(a.data) for r in records for n, a in r.items())
        return reply

    outer.evaluate()(inner)
    outer.query("describe")(inner)
    outer.query("agree")(inner)
    grid = InProcessGrid(outer, 4)
    strategy(grid, *keys).start(grid, ArrayRecord(), 3)
    rounds = [batched.train(r) for r in (1, 2, 3)]
    assert seen == {key: sum(metrics[key] for metrics in rounds) for key in seen}


def test_the_grid_keeps_nodes_apart_and_turns_exceptions_into_error_replies():
    app = ClientApp()

    @app.train()
    def count(message, context):
        if context.node_config["partition-id"] == 2:
            raise ValueError("no")
        message.content["config"]["visits"] += 1
        context.state.setdefault("memory", MetricRecord({"calls": 0}))["calls"] += 1
        content = {"config": message.content["config"], "memory": context.state["memory"]}
        return Message(RecordDict(content), reply_to=message)

    grid, shared = InProcessGrid(app, 3), RecordDict({"config": ConfigRecord({"visits": 0})})
    first, second, third = grid.get_node_ids()
    ids = grid.push_messages(
        Message(shared, node, "train") for node in (first, second, first, third)
    )
    *replies, failure = grid.pull_messages(ids)
    assert [reply.metadata.reply_to_message_id for reply in (*replies, failure)] == ids
    assert [reply.content["config"]["visits"] for reply in replies] == [1, 1, 1]
    assert [reply.content["memory"]["calls"] for reply in replies] == [1, 1, 2]
    assert failure.error.reason == "ValueError: no"
    assert grid.pull_messages(ids) == []


def test_flowers_own_fedavg_leaves_our_clients_their_state():
    keys = ("method=fml", *saved(blobs(SIZES)), "dtype=float64")
    grid = InProcessGrid(client_app(*keys), 4)
    first = codec.pack(assemble(*keys).strategy.state)
    result = stock.FedAvg(fraction_evaluate=0).start(grid, first, 3)
    assert gap(codec.unpack(result.arrays, "cpu"), trained(*keys, rounds=3).strategy.state) < 1e-12


def test_halves_with_different_keys_are_refused():
    with pytest.raises(InputError, match="given other keys than the server"):
        strategy(InProcessGrid(client_app("train.lr=0.5"), 2), "train.lr=0.1")
