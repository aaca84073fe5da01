"""How many clients a round needs, and what is left of a round or a score without the others."""

from pathlib import Path

import numpy as np
import pytest
import torch

import fedlab
from clients.fedavg import FedAvgClient
from fedlab.composing.federated import compose
from fedlab.core.findings import Findings
from fedlab.method.lookup import Method
from fedlab.rounds.federation import Federation
from strategies.fedavg import FedAvg
from strategies.fedavgm import FedAvgM
from tests.helpers import assemble, blobs, gap, saved

engines = pytest.mark.parametrize("engine", ["engine=local", "engine=messages"])


def failing(absent, *keys, clients=10, strategy=FedAvg):
    class Failing(FedAvgClient):
        def inspect(self, cohort, received, state):
            return self.evaluate(cohort, received, state)

        def train(self, cohort, received, state):
            require_present(cohort)
            return super().train(cohort, received, state)

        def evaluate(self, cohort, received, state):
            require_present(cohort)
            return super().evaluate(cohort, received, state)

    def require_present(cohort):
        if np.isin(cohort.clients, absent).any():
            raise OSError("down")

    Path("schema.yaml").write_text("classes: [0, 1, 2]")
    data = [*saved(blobs([8] * clients)), "data.schema=schema.yaml"]
    return assemble(*data, "model=linear", *keys, method=Method(strategy, Failing))


@engines
@pytest.mark.parametrize("privacy", ["privacy=none", "privacy=dp"])
def test_a_round_and_an_evaluation_need_a_majority(engine, privacy):
    assert failing(range(4), engine, privacy).train(1)["failed_clients"] == 4
    for count in (5, 9):
        run = failing(range(count), engine, privacy)
        for step in (run.train, run.evaluate):
            with pytest.raises(fedlab.RunError, match=f"{10 - count} usable replies, 6 needed"):
                step(1)


def test_the_majority_is_of_the_clients_that_were_sampled_and_did_not_drop_out():
    server = failing([], "fraction=0.5", "faults.dropout=0.5").server
    quorums = {len((r := server.training_request(n)).clients): r.quorum for n in range(200)}
    assert quorums == {0: 0, 1: 1, 2: 2, 3: 2, 4: 3, 5: 3}


@engines
def test_a_score_over_some_clients_does_not_bear_the_name_of_the_whole(engine):
    class WithOwnScore(FedAvg):
        def assess(self, stats):
            metrics, by_client = super().assess(stats)
            return metrics | {"own": 1.0}, by_client

    keys = (engine, "round.quorum=1", "data.validation=0.25", "attack.eps=0.1")
    whole = failing([], *keys, strategy=WithOwnScore).evaluate(1)[0]
    metrics, by_client = failing(range(9), *keys, strategy=WithOwnScore).evaluate(1)
    assert whole.keys() & metrics.keys() == {"eval_bytes_down"}
    assert {"partial_val_loss", "partial_robust_accuracy", "partial_own"} < metrics.keys()
    assert (metrics["partial_accuracy"], metrics["unscored_clients"]) == (by_client[9], 9)


def test_nor_does_a_methods_own_result():
    class Inspecting(FedAvg):
        def findings(self, inspect):
            count = sum(len(each.clients) for each in inspect(self.broadcast, lambda _: None))
            return Findings("Count", "", metrics={"count": count})

    assert failing([], strategy=Inspecting).findings(1).metrics == {"count": 10}
    assert failing([3], strategy=Inspecting).findings(1).metrics == {"partial_count": 9}


@engines
@pytest.mark.parametrize(("clients", "absent"), [(2, [0]), (3, [1]), (5, [0, 3])])
def test_a_private_round_that_samples_only_absent_clients_is_noise_alone(engine, clients, absent):
    keys = (engine, "privacy=dp", "privacy.seeded=true", "fraction=0.4")
    run, empty = (
        failing(absent, *keys, *more, clients=clients) for more in ([], ["faults.dropout=0.999999"])
    )
    sample = run.privacy.sample
    server_round = next(n for n in range(1, 999) if sample(n).tolist() == absent)
    start, metrics = run.strategy.model, run.train(server_round)
    assert metrics["failed_clients"] == len(absent)
    assert metrics["epsilon"] == empty.train(server_round)["epsilon"]
    assert gap(run.strategy.model, empty.strategy.model) == 0 < gap(run.strategy.model, start)


def server_of(run):
    return {name: value.clone() for name, value in run.snapshot().items()}


KRUM = ("model=linear", "aggregator=krum", "faults.dropout=0.3")


def moves_in_a_skipped_round(run):
    sizes = {n: len(run.server.training_request(n).clients) for n in range(1, 50)}
    start = server_of(run)
    run.train(next(n for n, size in sizes.items() if size >= 5))
    before = server_of(run)
    assert gap(before, start) > 0
    assert run.train(next(n for n, size in sizes.items() if 0 < size < 5))["skipped_rounds"] == 1
    return gap(server_of(run), before) > 0


@pytest.mark.parametrize("method", ["fedavgm", "fedadam", "fedyogi", "fal_moreau"])
def test_no_server_optimizer_steps_in_a_round_that_the_aggregator_skips(method):
    assert not moves_in_a_skipped_round(assemble(*saved(blobs([8] * 6)), *KRUM, f"method={method}"))


def test_a_stored_run_keeps_its_momentum_going():
    config = compose([*saved(blobs([8] * 6)), *KRUM, "method=fedavgm", "workers=1"])
    assert moves_in_a_skipped_round(Federation.assemble(config.model_copy(update={"protocol": 1})))


def test_no_server_optimizer_steps_if_the_clients_had_nothing_to_train_on():
    class Idle(FedAvgClient):
        def train(self, cohort, received, state):
            update = super().train(cohort, received, state)
            if cohort.round == 2:
                update.scalars["num-examples"] = torch.zeros(len(cohort))
            return update

    run = assemble(*saved(blobs([8] * 3)), "method=fedavgm", method=Method(FedAvgM, Idle))
    run.train(1)
    before = server_of(run)
    assert run.train(2)["skipped_rounds"] == 1
    assert gap(server_of(run), before) == 0
