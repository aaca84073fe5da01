"""Runs one machine's Flower process, until told to stop."""

import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import tomli_w

from fedlab.deploy import admission
from fedlab.deploy.connection import control_of
from fedlab.deploy.gate import gate_server
from fedlab.deploy.guard import executor
from fedlab.nodes.sites import GATE_HEADER, INNER_SECRET, SERVER, Site
from fedlab.support import atomic
from fedlab.support.errors import InputError, RunError
from fedlab.wire import node_names
from fedlab.wire.spool import spool_folder

SERVER_READY, NODE_READY = "The server is ready", "SuperNode ID:"
NODE_REFUSED = "Failed to activate SuperNode"
NODE_CANNOT_JOIN = "cannot join. "
_RETRY_SECONDS, _KEYS_SECONDS = 3, 0.5


def flower_command(site: Site, port: int = 0) -> list[str]:
    """`port` is a node's own, on loopback."""
    if site.role == SERVER:
        # No --database: it doubles a round's time, and keys and runs are in files of ours.
        return [
            *("flower-superlink", "--host", "127.0.0.1", "--port", str(site.port + 1)),
            *("--ssl-ca-certfile", str(site.file("ca.crt"))),
            *("--ssl-certfile", str(site.file("server.crt"))),
            *("--ssl-keyfile", str(site.file("server.key"))),
            *("--enable-supernode-auth", "--disable-runtime-dependency-installation"),
        ]
    return [
        *("flower-supernode", "--superlink", site.address),
        *("--root-certificates", str(site.file("ca.crt"))),
        *("--auth-supernode-private-key", str(site.file("node.key"))),
        *("--host", "127.0.0.1", "--port", str(port or free_port())),
        *("--node-config", str(site.folder / "node-config.toml")),
    ]


def flower_environment(home: Path) -> dict[str, str]:
    """Flower starts its helpers by name, so this environment's own must come first."""
    return os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", ""),
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "PYTHONUNBUFFERED": "1",
    }


def run_machine(site: Site, lock: int) -> None:
    """`lock` goes to the child too, so that the folder counts as running while either lives."""
    stop = threading.Event()
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, lambda *_: stop.set())
    os.environ |= flower_environment(site.folder / "flower")
    atomic.write(site.folder / INNER_SECRET, secret := secrets.token_hex(32), private=True)
    # No copy of a node's data outlives the node.
    leftovers = [spool_folder(), site.scratch, site.scratch.with_name(".cache")]
    shutil.rmtree(spool_folder(), ignore_errors=True)
    try:
        if site.role == SERVER:
            _serve(site, lock, secret, stop)
        else:
            _keep_the_node_up(site, lock, secret, stop)
    finally:
        for folder in leftovers:
            shutil.rmtree(folder, ignore_errors=True)


def _keep_the_node_up(site: Site, lock: int, secret: str, stop: threading.Event) -> None:
    if reason := admission.ask_the_gate(site):
        raise RunError(f"The {site.label} {NODE_CANNOT_JOIN}{reason}")
    write_node_config(site)
    executor.preload()
    while not stop.is_set():
        port = free_port()
        with (
            _running(site, _launch(site, port), lock) as supernode,
            executor.executing(site, f"127.0.0.1:{port}", secret.encode(), lock) as serve,
        ):
            while supernode.poll() is None and not stop.is_set():
                serve()
        # After a crash, the SuperLink refuses a node's key until its old heartbeat has lapsed.
        _wait_for_admission(site, stop)


def _wait_for_admission(site: Site, stop: threading.Event) -> None:
    """A SuperNode that the gate turns away would only end again, without saying why."""
    said = False
    while not stop.wait(_RETRY_SECONDS) and (reason := admission.ask_the_gate(site)):
        if not said:
            _say(f"The {site.label} {NODE_CANNOT_JOIN}{reason} It waits for that.")
        said = True


def _say(line: str) -> None:
    with suppress(OSError):  # a full disk must not end the machine
        print(line, flush=True)


@contextmanager
def _running(site: Site, command: list[str], lock: int) -> Iterator[subprocess.Popen[bytes]]:
    _say(shlex.join(command))
    child = subprocess.Popen(command, cwd=site.folder, pass_fds=[lock])
    try:
        yield child
    finally:
        child.terminate()
        try:
            child.wait(1 if site.role == SERVER else 10)  # only a node has to sign off
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def _serve(site: Site, lock: int, secret: str, stop: threading.Event) -> None:
    """Keeps the gate open while the SuperLink lives, and its keys those in the folder."""
    keys: dict[bytes, str] = {}
    gate = gate_server(site, keys, secret)
    thread, announced = threading.Thread(target=gate.run, daemon=True), False
    with (
        _running(site, _launch(site), lock) as superlink,
        _running(site, _superexec(site), lock) as runs,
    ):
        while not stop.wait(0.2 if not announced else _KEYS_SECONDS):
            for name, child in (("SuperLink", superlink), ("SuperExec", runs)):
                if child.poll() is not None:
                    raise RunError(f"The {name} ended with status {child.returncode}.")
            if thread.ident is None:
                if _register_keys(site, admission.registered_keys(site), keys, secret):
                    thread.start()
            elif not thread.is_alive():
                raise RunError(f"Cannot listen on {site.listen}, port {site.port}.")
            elif gate.started and not announced:
                announced = True
                print(f"{SERVER_READY} at {site.address}.", flush=True)
            else:
                with suppress(InputError, OSError):  # a file that is being written
                    if (wanted := admission.registered_keys(site)) != keys:
                        _register_keys(site, wanted, keys, secret)


def _launch(site: Site, port: int = 0) -> list[str]:
    """With these flags Flower starts no app itself, and hands its tasks to us alone."""
    apart = "--isolation", "process", "--superexec-auth-secret-file", site.folder / INNER_SECRET
    command = [*flower_command(site, port), *map(str, apart)]
    return [sys.executable, "-P", "-m", "fedlab.deploy.launcher", *command]


def _superexec(site: Site) -> list[str]:
    return [
        *("flower-superexec", "--runtime-api-address", site.inner_address),
        *("--root-certificates", str(site.file("ca.crt")), "--parent-pid", str(os.getpid())),
        *("--superexec-auth-secret-file", str(site.folder / INNER_SECRET)),
    ]


def _register_keys(
    site: Site, wanted: Mapping[bytes, str], keys: dict[bytes, str], secret: str
) -> bool:
    """Makes the SuperLink's keys, and the gate's `keys`, those wanted. False if it is not up."""
    with closing(control_of(site, site.inner_address, {GATE_HEADER: secret})) as control:
        try:
            known = control.nodes()
        except httpx.TransportError:
            return False
        for key in known.keys() - wanted.keys():
            keys.pop(key, None)
            control.unregister(known[key][0])
        for key in sorted(wanted.keys() - known.keys()):
            control.register(key)
        node_names.write({node: wanted[key] for key, (node, _) in control.nodes().items()})
    keys |= wanted
    return True


def write_node_config(site: Site) -> None:
    """It goes in a file, because Flower's command line cannot take every path."""
    (site.folder / "node-config.toml").write_text(tomli_w.dumps(site.node_config()), "utf-8")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
