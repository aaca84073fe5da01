import base64
import hashlib
import io
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedlab
from fedlab.deploy import relay
from tests.helpers import contents


@given(st.lists(st.text()), st.integers(1, 50))
def test_records_survive_any_cutting_of_the_log(texts, size):
    sent = []
    for text in texts:
        sent.append("Flower's own half of a line")
        relay.Relay(sent.append).tell(note=text)
    log = "".join(sent)
    records = relay.records_in(log[start : start + size] for start in range(0, len(log), size))
    assert [record["note"] for record in records if "note" in record] == texts


def test_a_folder_arrives_whole_or_not_at_all(monkeypatch):
    monkeypatch.setattr(relay, "_PIECE_BYTES", 5000)
    fedlab.run("rounds=2", "out=served")
    monkeypatch.setenv("FLWR_HOME", "home")
    sent = []
    checksum = relay.Relay(sent.append).send_folder(Path("served"), True, False)["digest"]
    pieces = [base64.b64decode(record["piece"]) for record in relay.records_in(sent)]
    with pytest.raises(fedlab.RunError, match="damaged"):
        relay.unpack(io.BytesIO(b"".join(pieces[1:])), checksum, Path("back"))
    assert not Path("back").exists()
    relay.unpack(io.BytesIO(b"".join(pieces)), checksum, Path("back"))
    served, back = contents("served"), contents("back")
    for name in ("model.safetensors", "report.html", "checkpoint/round-000002.safetensors"):
        assert back[Path(name)] == served[Path(name)]
    assert back[Path("server.log")] == served[Path("run.log")]


@pytest.mark.parametrize("name", ["../outside", "{}/outside", "deployment.json"])
def test_a_server_writes_nowhere_but_its_own_files(name, tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name.format(tmp_path), "x")
    with pytest.raises(fedlab.RunError, match="The server sent"):
        relay.unpack(file, hashlib.sha256(file.getvalue()).hexdigest(), Path("back"))
    assert not contents(".")
