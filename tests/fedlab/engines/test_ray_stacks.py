"""The Ray engine's own logic, with its workers in this process. tests/runtimes has real ones."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlab import RunError
from fedlab.core.payload import Ragged
from fedlab.engines import ray_cluster
from fedlab.engines.pairwise import PairwiseSum
from fedlab.engines.ray_worker import Worker
from fedlab.nodes.app_folder import write_files
from fedlab.wire.packing import pack, unpack
from strategies.fedavg import FedAvg
from tests.helpers import METHODS, OTHER_METHODS, assemble, blobs, custom, gap, saved

UNEQUAL = (23, 3, 9, 40, 1, 16, 17, 8, 30, 5, 12, 33)


@pytest.fixture(autouse=True)
def workers_in_this_process(monkeypatch):
    def actor():
        worker = Worker()
        return SimpleNamespace(
            load=SimpleNamespace(remote=worker.load), run=SimpleNamespace(remote=worker.run)
        )

    def start(self, files, most):
        write_files(Path(), files)
        self.size, self._actor_class = self._config.workers, SimpleNamespace(remote=actor)

    monkeypatch.setattr(ray_cluster.Cluster, "start", start)
    monkeypatch.setattr(ray_cluster, "_result", lambda result, _: result)
    monkeypatch.setattr("fedlab.engines.stacks.CPU_STACK", 2000)


def played(*keys):
    federation = assemble(*keys)
    rows = [federation.train(1), federation.train(2), federation.evaluate(2)[0]]
    federation.findings(2)
    return federation.snapshot(), rows


def require_the_local_result(*keys):
    expected, rows = played(*keys, "dtype=float64")
    found, own = played(*keys, "dtype=float64", "engine=ray", "workers=3")
    assert gap(found, expected) < 1e-12
    assert own == [pytest.approx(row, abs=1e-10) for row in rows]
    return rows


CASES = {name: METHODS[name] for name in ("fedavg", "scaffold", "fedrep", "rfl", "fal")} | {
    "fedadam": ["method=fedadam"],
    "batch_norm": custom("batch_norm"),
    "deadline": ["round.deadline=600"],
    "pieces": ["aggregator=median", "compression=topk"],
    "diverging": ["faults.clients=2", "faults.kind=noise", "faults.scale=1e308"],
}


@pytest.mark.parametrize("case", [*CASES, "modular_experts"])
def test_stacks_on_workers_give_the_local_result(case):
    keys = OTHER_METHODS.get(case) or [*CASES[case], *saved(blobs(UNEQUAL)), "fraction=0.8"]
    require_the_local_result(*keys)


def test_the_number_of_workers_changes_no_bit():
    keys = (*saved(blobs(UNEQUAL * 2)), "engine=ray")
    first, *others = (played(*keys, f"workers={count}")[0] for count in (1, 2, 5))
    assert [gap(other, first) for other in others] == [0, 0]


@pytest.mark.parametrize("reads_weights", [False, True])
def test_a_client_that_the_method_refuses_is_in_no_sum(monkeypatch, reads_weights):
    def screen(self, replies):
        sizes = [value.abs().max() if reads_weights else 0 for value in replies.arrays.values()]
        assert max(sizes) < 1e9
        assert 3 not in replies.clients

    monkeypatch.setattr(FedAvg, "screen", screen)
    assert require_the_local_result(*saved(blobs(UNEQUAL)))[0]["failed_clients"] == 1


def test_the_bytes_follow_the_workers_and_not_the_clients(monkeypatch):
    monkeypatch.setattr("fedlab.engines.stacks.CPU_STACK", 1 << 20)

    def models_crossed(clients, workers):
        keys = (*saved(blobs([4] * clients, shape=(200,))), "model.hidden=[300]", "engine=ray")
        federation = assemble(*keys, f"workers={workers}")
        model = federation.train(1)["bytes_up"] / clients
        return federation.engine.cluster.bytes_crossed / model

    assert models_crossed(24, 2) < 4.1  # one model down and one sum up, for each
    assert models_crossed(240, 2) < 4.3
    assert 7 < models_crossed(240, 8) < 16.3


def test_a_worker_with_other_data_stops_the_run():
    federation = assemble(*saved(blobs(UNEQUAL)), "engine=ray", "workers=1")
    saved({name: 0.99 * v if name == "x" else v for name, v in blobs(UNEQUAL).items()})
    with pytest.raises(RunError, match="data is not the same"):
        federation.train(1)


@given(st.data(), st.integers(1, 40))
def test_a_pairwise_sum_is_the_same_however_its_terms_are_shared_out(data, count):
    terms = [{"w": each} for each in torch.randn(count, 5, generator=torch.manual_seed(count))]
    whole, joined = PairwiseSum(), PairwiseSum()
    for place, term in enumerate(terms):
        whole.add(term, place)
    cuts = sorted(data.draw(st.sets(st.integers(0, count))))
    for places in data.draw(st.permutations(np.split(np.arange(count), cuts))):
        own = PairwiseSum()
        for place in places.tolist():
            own.add(terms[place], place)
        assert len(own.parts) <= 2 * math.log2(len(places) + 1)
        for place, part in own.parts.items():
            joined.add(part, *place)
    assert joined.total()["w"].equal(whole.total()["w"])
    torch.testing.assert_close(whole.total()["w"], sum(term["w"] for term in terms))


def test_what_is_packed_comes_back():
    matrix = torch.arange(6.0).view(2, 3)
    tensors = [matrix.T, matrix[0, 1], matrix[:0], matrix > 2, matrix[:1].expand(4, 3)]
    ragged = Ragged(matrix, torch.tensor([2, 0]))
    found = unpack(pack([tensors, {3: "x", "a": None}, ragged, matrix.to("meta")]), "cpu")
    torch.testing.assert_close(found[0], tensors)
    assert found[1] == {3: "x", "a": None}
    torch.testing.assert_close(vars(found[2]), vars(ragged))
    assert (found[3].is_meta, found[3].shape) == (True, (2, 3))
