"""A node asks a real gate, on loopback, whether it may join."""

import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

from fedlab.deploy import admission, credentials, machine
from fedlab.deploy.gate import gate_server
from fedlab.deploy.prepare import prepare
from fedlab.deploy.processes import up
from fedlab.nodes.sites import sites_in
from fedlab.support.errors import InputError, RunError
from fedlab.wire import private
from tests.machines import wait_for


@pytest.fixture
def sites():
    prepare(Path("fed"), "basel", "127.0.0.1", machine.free_port(), None)
    return sites_in(Path("fed"))


@pytest.fixture
def basel(sites):
    server = gate_server(sites[0], admission.registered_keys(sites[0]))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    wait_for(lambda: server.started)
    yield sites[1]
    server.should_exit = True
    thread.join()


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("node.key", credentials.node_keys()[0], "server does not know this key"),
        ("node.key", b"nonsense", "not an ECDSA private key"),
        ("ca.crt", credentials.certificates("127.0.0.1")[0], "not this federation's"),
    ],
    ids=["stranger", "no key", "certificate"],
)
def test_a_node_that_cannot_join_says_why_before_flower_starts(basel, file, content, reason):
    assert admission.ask_the_gate(basel) is None
    basel.file(file).write_bytes(content)
    with pytest.raises(RunError, match=f"The node basel cannot join.*{reason}"):
        machine._keep_the_node_up(basel, -1, "", threading.Event())


def test_a_node_whose_clock_drifts_says_so_once_and_waits(basel, monkeypatch, capsys):
    sign, leads = private.signed_headers, iter([600, 600, 600, 0])
    monkeypatch.setattr(machine, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(
        private,
        "signed_headers",
        lambda key: sign(key, datetime.now(UTC) + timedelta(seconds=next(leads))),
    )
    machine._wait_for_admission(basel, threading.Event())
    assert capsys.readouterr().out.count("The clock of the node basel is") == 1
    assert not list(leads)


@pytest.mark.parametrize(
    ("ahead", "admitted"), [(4, True), (6, False), (-304, True), (-306, False)]
)
def test_the_clocks_limits_are_flowers(sites, monkeypatch, ahead, admitted):
    now = datetime.now(UTC)
    stopped = type("Stopped", (datetime,), {"now": staticmethod(lambda _: now)})
    monkeypatch.setattr(private, "datetime", stopped)
    sign = partial(private.signed_headers, sites[1].file("node.key").read_bytes())
    keys = admission.registered_keys(sites[0])
    assert (admission.objection(sign(now + timedelta(seconds=ahead)), keys) is None) == admitted


def test_a_node_may_start_before_its_server(sites):
    assert admission.ask_the_gate(sites[1]) is None


def test_a_bad_minimum_is_refused_when_the_node_starts(sites):
    (sites[1].folder / "policy.yaml").write_text("min_rows: 0")
    with pytest.raises(InputError, match=r"policy\.yaml: min_rows should be a whole number from 1"):
        list(up(sites[1].folder, None, False))
