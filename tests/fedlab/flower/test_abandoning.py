import sys
import threading

import pytest
from flwr.app import Context, Message, RecordDict

from fedlab.core.disclosure import Refusal
from fedlab.nodes import abandoning
from fedlab.support import cancellation
from fedlab.wire import private


@pytest.fixture
def on_a_supernode(monkeypatch):
    monkeypatch.setattr(sys, "argv", [private.CLIENT_COMMAND])
    monkeypatch.setattr(abandoning, "CHECK_SECONDS", 0.01)
    private.begin_run(1)

    def do(work, ttl=3600):
        message = Message(RecordDict(), 2, "train", ttl=ttl)
        return abandoning.while_wanted(work, message, Context(1, 2, {}, RecordDict(), {}))

    return do


@pytest.mark.parametrize("cause", ["run", "round"])
def test_endless_work_is_dropped_once_nobody_waits_for_it(on_a_supernode, monkeypatch, cause):
    stopped, answers = threading.Event(), iter([False, False, True])
    if cause == "run":
        monkeypatch.setattr(abandoning, "_run_has_ended", lambda _: next(answers))

    def endless():
        try:
            while not stopped.wait(0.001):
                cancellation.stop_if_cancelled()
        finally:
            stopped.set()

    with pytest.raises(Refusal, match="dropped"):
        on_a_supernode(endless, 3600 if cause == "run" else 0.05)
    assert stopped.wait(30)


def test_wanted_work_gives_its_result_or_its_error(on_a_supernode):
    assert on_a_supernode(lambda: threading.Event().wait(0.05) or 7) == 7
    with pytest.raises(ZeroDivisionError):
        on_a_supernode(lambda: 1 / 0)
