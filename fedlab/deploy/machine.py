"""Runs one machine's Flower process, until told to stop."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

import httpx
import tomli_w

from fedlab.deploy import admission
from fedlab.deploy.connection import control_of
from fedlab.deploy.gate import gate_server
from fedlab.deploy.warm_start import warm_starts
from fedlab.nodes.config import NodeConfig
from fedlab.nodes.sites import SERVER, Site
from fedlab.support.errors import RunError
from fedlab.wire import node_names

SERVER_READY, NODE_READY = "The server is ready", "SuperNode ID:"
NODE_REFUSED = "Failed to activate SuperNode"
NODE_CANNOT_JOIN = "cannot join. "
_RETRY_SECONDS = 3


def flower_command(site: Site) -> list[str]:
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
        *("--host", "127.0.0.1", "--port", str(free_port())),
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
    if site.role == SERVER:
        with _running(site, lock) as superlink:
            _guard(site, superlink, stop)
        return
    try:
        _keep_the_node_up(site, lock, stop)
    finally:  # no copy of its data outlives the node
        shutil.rmtree(NodeConfig.read(site.node_config()).cache_folder, ignore_errors=True)


def _keep_the_node_up(site: Site, lock: int, stop: threading.Event) -> None:
    if reason := admission.ask_the_gate(site):
        raise RunError(f"The {site.label} {NODE_CANNOT_JOIN}{reason}")
    write_node_config(site)
    os.environ["FLWR_SUPEREXEC_TASK_POLL_INTERVAL"] = "0.25"
    # Elsewhere, system libraries do not survive a fork.
    with warm_starts(lock) if sys.platform == "linux" else nullcontext(time.sleep) as serve:
        while not stop.is_set():
            with _running(site, lock) as supernode:
                while supernode.poll() is None and not stop.is_set():
                    serve(0.2)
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
def _running(site: Site, lock: int) -> Iterator[subprocess.Popen[bytes]]:
    _say(shlex.join(command := flower_command(site)))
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


def _guard(site: Site, superlink: subprocess.Popen[bytes], stop: threading.Event) -> None:
    """Registers the keys, and keeps the gate open while the SuperLink lives."""
    keys = admission.registered_keys(site)
    server = gate_server(site, keys)
    thread = threading.Thread(target=server.run, daemon=True)
    announced = False
    while not stop.wait(0.2):
        if superlink.poll() is not None:
            raise RunError(f"The SuperLink ended with status {superlink.returncode}.")
        if thread.ident is None:
            if _register_keys(site, keys):
                thread.start()
        elif not thread.is_alive():
            raise RunError(f"Cannot listen on {site.listen}, port {site.port}.")
        elif server.started and not announced:
            announced = True
            print(f"{SERVER_READY} at {site.address}.", flush=True)


def _register_keys(site: Site, keys: Mapping[bytes, str]) -> bool:
    """Makes the SuperLink's keys those in the folder. False if it does not answer yet."""
    with closing(control_of(site, site.inner_address)) as control:
        try:
            known = control.nodes()
        except httpx.TransportError:
            return False
        for key in known.keys() - keys.keys():
            control.unregister(known[key][0])
        for key in sorted(keys.keys() - known.keys()):
            control.register(key)
        node_names.write({node: keys[key] for key, (node, _) in control.nodes().items()})
    return True


def write_node_config(site: Site) -> None:
    """It goes in a file, because Flower's command line cannot take every path."""
    (site.folder / "node-config.toml").write_text(tomli_w.dumps(site.node_config()), "utf-8")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
