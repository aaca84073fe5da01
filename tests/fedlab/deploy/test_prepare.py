"""`fedlab federation init`, and what `up` checks before it starts anything."""

import socket
import stat
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from fedlab.deploy.prepare import prepare
from fedlab.deploy.processes import down, up
from fedlab.nodes.sites import sites_in
from fedlab.support.errors import InputError
from tests.helpers import contents

FED = Path("fed")


def test_each_machine_gets_its_own_secret_and_no_other():
    text = prepare(FED, "zurich, basel", "fl.example.org", 9400, None)
    secrets = [path for path in FED.rglob("*") if path.suffix in (".key", ".token")]
    assert {path.relative_to(FED).as_posix() for path in secrets} == {
        *("server/server.key", "server/operator.token", "operator/operator.token"),
        *("nodes/basel/node.key", "nodes/zurich/node.key"),
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    for client, node in enumerate(sites_in(FED)[1:]):
        assert (node.name, node.client, node.clients) == (("basel", "zurich")[client], client, 2)
        own = load_ssh_private_key(node.file("node.key").read_bytes(), None).public_key()
        assert own == load_ssh_public_key((FED / f"server/keys/{node.name}.pub").read_bytes())
        assert f"fedlab federation up {node.name} --data" in text


def test_the_certificate_is_valid_for_the_host_and_no_other():
    prepare(FED, "2", "fl.example.org", 9400, None)
    authority, server = (
        x509.load_pem_x509_certificate((FED / name).read_bytes())
        for name in ("nodes/1/ca.crt", "server/server.crt")
    )
    policy = PolicyBuilder().store(Store([authority]))
    assert policy.build_server_verifier(x509.DNSName("fl.example.org")).verify(server, [])
    with pytest.raises(VerificationError):
        policy.build_server_verifier(x509.DNSName("example.org")).verify(server, [])


@pytest.mark.parametrize(
    ("nodes", "host", "port", "data", "message"),
    [
        ("1001", "127.0.0.1", 9400, None, "from 0 to 1000"),
        ("a,../b", "127.0.0.1", 9400, None, "should be letters"),
        ("a,A", "127.0.0.1", 9400, None, "twice"),
        ("2", "https://example.org", 9400, None, "host name or IP address"),
        ("2", "0.0.0.0", 9400, None, "at which the nodes reach"),
        ("2", "127.0.0.1", 65535, None, "next one is used too"),
        ("2", "127.0.0.1", 9400, "all.npz", "same file"),
    ],
)
def test_bad_input_writes_nothing(nodes, host, port, data, message):
    with pytest.raises(InputError, match=message):
        prepare(FED, nodes, host, port, data)
    assert not FED.exists()


def test_keys_are_never_overwritten():
    prepare(FED, "2", "127.0.0.1", 9400, None)
    before = contents(FED)
    with pytest.raises(InputError, match="never overwritten"):
        prepare(FED, "2", "127.0.0.1", 9400, None)
    assert contents(FED) == before


def test_up_refuses_missing_data_a_readable_key_and_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        prepare(FED, "a", "127.0.0.1", taken.getsockname()[1], "{name}.npz")
        with pytest.raises(InputError, match="Cannot listen"):
            list(up(FED, None, False))
    with pytest.raises(InputError, match=r"not there: .*a\.npz"):
        list(up(FED / "nodes/a", None, False))
    Path("a.npz").touch()
    (FED / "nodes/a/node.key").chmod(0o644)
    with pytest.raises(InputError, match="Others can read"):
        list(up(FED / "nodes/a", None, False))
    assert not list(FED.rglob("flower.log"))


def test_down_ignores_a_process_number_that_a_crash_left():
    prepare(FED, "1", "127.0.0.1", 9400, None)
    (FED / "server/pid").write_text("99999999\n")
    assert list(down(FED)) == ["The server was not running.", "The node 0 was not running."]
