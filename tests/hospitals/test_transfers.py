"""Large arrays through a real gate, on loopback."""

import threading
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedlab.core import mapped
from fedlab.core.payload import Replies
from fedlab.core.tensor_files import serialise
from fedlab.deploy import admission, credentials, machine, transfers
from fedlab.deploy.gate import gate_server
from fedlab.deploy.prepare import prepare
from fedlab.deploy.transfers import GateClient
from fedlab.nodes.sites import sites_in
from fedlab.pieces.averaging import WeightedMean
from fedlab.support import parity
from fedlab.wire import spool
from tests.machines import wait_for

ARRAYS = {
    "weight": np.arange(3000.0).reshape(30, 100),
    "count": np.array(7),
    "none": np.ones((0, 2)),
}


@pytest.fixture
def basel(monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(Path("home").absolute()))
    monkeypatch.setattr(transfers, "CHUNK", 5000)
    monkeypatch.setattr(transfers, "_PAUSE_SECONDS", 0)
    prepare(Path("fed"), "basel", "127.0.0.1", machine.free_port(), None)
    site, node = sites_in(Path("fed"))
    server = gate_server(site, admission.registered_keys(site))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    wait_for(lambda: server.started)
    with closing(GateClient(node)) as client:
        yield client
    server.should_exit = True
    thread.join()


def fetched(client):
    client.fetch(manifest := spool.offer(ARRAYS), path := Path("fetched"))
    return manifest, path


def test_arrays_go_down_and_up_whole_though_every_other_request_fails(basel, monkeypatch):
    request, calls = basel._client.request, []

    def unreliable(*given, **options):
        calls.append(response := request(*given, **options))
        if len(calls) % 2:
            raise httpx.ReadError("the answer was lost")
        return response

    monkeypatch.setattr(basel._client, "request", unreliable)
    manifest, path = fetched(basel)
    basel.upload(back := manifest.model_copy(update={"box": spool.new_box(10**6)}), path)
    assert len(calls) == 2 * 2 * 5
    for name, array in spool.received(back).items():
        np.testing.assert_array_equal(array, ARRAYS[name], strict=True)


def test_a_damaged_upload_is_refused(basel):
    manifest, path = fetched(basel)
    path.write_bytes(path.read_bytes()[:-200] + b"x" * 200)
    basel.upload(back := manifest.model_copy(update={"box": spool.new_box(10**6)}), path)
    with pytest.raises(ValueError, match="damaged"):
        spool.received(back)


def test_a_node_reaches_no_file_but_those_that_it_is_told_of(basel):
    def status(action, *given):
        with pytest.raises(httpx.HTTPStatusError) as error:
            action(*given)
        return error.value.response.status_code

    manifest, path = fetched(basel)
    small, upload = (manifest.model_copy(update={"box": spool.new_box(n)}) for n in (9000, 10**6))
    basel.upload(upload, path)
    assert status(basel.upload, small, path) == 413
    assert status(basel.upload, manifest, path) == 404  # over what others fetch
    assert status(basel.fetch, upload, Path("other")) == 404  # an upload
    assert status(basel.discard, manifest) == 404
    assert status(basel.ask, "GET", admission.STATUS) == 403
    Path("fed/nodes/basel/node.key").write_bytes(credentials.node_keys()[0])
    assert status(basel.fetch, manifest, Path("other")) == 401


def test_no_pickle_is_read_from_a_file():
    np.save("objects.npy", np.array([{}], object))
    with pytest.raises(ValueError, match="no plain array"):
        spool.mapped(Path("objects.npy"), ["x"])


def test_folding_in_chunks_changes_no_bit_and_misses_no_nan(monkeypatch):
    start, values = {"w": torch.randn(7, 9)}, torch.randn(2, 1, 7, 9)
    replies = [
        Replies(np.array([n]), {"w": values[n]}, {}, {"num-examples": torch.tensor([3 + n])})
        for n in range(2)
    ]
    whole = WeightedMean().combine(replies, start, None, 1)["w"]
    monkeypatch.setattr(mapped, "CHUNK", 10)
    assert torch.equal(WeightedMean().combine(replies, start, None, 1)["w"], whole)
    values[1, 0, -1, -1] = torch.nan
    assert [bool(reply.finite()) for reply in replies] == [True, False]


def test_the_library_reads_our_safetensors_files():
    tensors = {
        str(kind): (5 * torch.rand(3, 1)).to(kind)
        for kind in (torch.bool, torch.bfloat16, torch.float64, torch.int32)
    }
    tensors |= {"scalar": torch.tensor(2), "empty": torch.ones(0, 4), "turned": torch.rand(2, 3).T}
    found = safetensors.torch.load(serialise(tensors, {"a": 1}))
    assert found.keys() == tensors.keys()
    assert all(torch.equal(found[n], v) and found[n].dtype == v.dtype for n, v in tensors.items())


@given(st.lists(st.binary(max_size=90), min_size=1, max_size=5).filter(any))
def test_a_files_parity_does_not_depend_on_its_pieces(pieces):
    whole = np.frombuffer(b"".join(pieces), np.uint8)
    assert parity.file_parity(*pieces).endswith(parity.parity_of(whole).tobytes())
    assert parity.repaired_file(b"".join(pieces), parity.file_parity(*pieces)) == whole.tobytes()
