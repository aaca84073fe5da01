import json
import threading
from pathlib import Path

import pytest

import fedlab
from fedlab.rounds.federation import Federation
from fedlab.runs.checkpoints import Checkpoints
from strategies.fedavg import FedAvg
from tests.helpers import blobs, gap, saved, trained

pytestmark = pytest.mark.usefixtures("no_charts")


def test_a_slow_disk_lets_the_next_round_run_and_gets_the_earlier_weights(monkeypatch):
    def in_place(self, replies):
        for name, mean in self.average(replies, self.model).items():
            self.model[name].copy_(mean)

    def late(self, checkpoint):
        assert checkpoint.round > 1 or second_is_done.wait(60)
        save(self, checkpoint)

    def announced(self, server_round):
        metrics = train(self, server_round)
        if server_round == 2:
            second_is_done.set()
        return metrics

    keys, second_is_done = saved(blobs([9, 9])), threading.Event()
    expected, save, train = trained(*keys, rounds=1).snapshot(), Checkpoints.save, Federation.train
    monkeypatch.setattr(FedAvg, "aggregate", in_place)
    monkeypatch.setattr(Checkpoints, "save", late)
    monkeypatch.setattr(Federation, "train", announced)
    fedlab.run(*keys, "rounds=2", "out=run")
    assert gap(Checkpoints(Path("run")).read(1).tensors, expected) == 0


@pytest.mark.parametrize("full_at", [2, 4])
def test_a_checkpoint_that_cannot_be_written_fails_the_run(full_at, monkeypatch):
    def filling(self, checkpoint):
        if checkpoint.round == full_at:
            raise OSError("No space left on device")
        save(self, checkpoint)

    save = Checkpoints.save
    monkeypatch.setattr(Checkpoints, "save", filling)
    with pytest.raises(fedlab.RunError, match="No space left"):
        fedlab.run(*saved(blobs([9, 9])), "rounds=4", "out=run")
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"
    assert Checkpoints(Path("run")).latest().round == full_at - 1
