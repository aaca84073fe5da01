"""fedlab's ways to run a Flower app, beside Flower's own, taking turns on the same cores.

python -m experiments.benchmarks.runtimes [app] [deployed] [--repeats 3]
"""

import os
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import tomli_w

from experiments.benchmarks.measuring import (
    FEDLAB,
    print_row,
    ratios,
    read_arguments,
    require_same_weights,
    seconds_per_round,
    spread,
)
from experiments.benchmarks.peers.flower import write_app
from experiments.benchmarks.peers.task import Job
from experiments.benchmarks.preparing import share_with_peers
from experiments.benchmarks.processes import go_offline, timed
from experiments.benchmarks.workloads import DEPLOYED, W1
from fedlab.composing.federated import compose
from fedlab.deploy.guard.bundles import approve_ahead
from fedlab.deploy.machine import flower_command, free_port, write_node_config
from fedlab.deploy.prepare import prepare
from fedlab.nodes.app_folder import app_files, bundle_of
from fedlab.nodes.sites import sites_in

Seconds = Iterator[tuple[str, float, Path]]  # a runtime, its time and its output; Flower's first


def one_app(folder: Path) -> Seconds:
    """Whole-process seconds of W1. The SuperLink of `flwr run` is already up, and not timed."""
    data = share_with_peers("W1", W1.keys("W1", folder), folder / "shared")
    nodes, port = str(W1.clients), free_port()

    def app_in(name: str) -> tuple[str, Path]:
        out = folder / f"{name}-out"
        return str(write_app(folder / name, Job("W1", str(data), str(out), W1.rounds))), out

    _connect({"address": f"127.0.0.1:{port}", "insecure": True})
    superlink = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    with _running([*superlink, "--port", str(port)], folder / "superlink", port):
        app, out = app_in("flwr")
        actors = f"num-supernodes={nodes} client-resources-num-cpus=1"
        command = ["flwr", "run", app, "--stream", "--federation-config", actors]
        yield "`flwr run`", timed(command, out=out).seconds, out
    app, out = app_in("fedlab")
    yield "`fedlab flower`", timed([*FEDLAB, "flower", app, "--nodes", nodes], out=out).seconds, out


def deployed(folder: Path) -> Seconds:
    """Seconds per round on loopback, with TLS and node keys."""
    data = share_with_peers(
        "DEPLOYED", keys := DEPLOYED.keys("DEPLOYED", folder), folder / "shared"
    )
    prepare(federation := folder / "federation", "3", "127.0.0.1", free_port(), None)

    def ours(out: Path, where: str) -> tuple[float, Path]:
        timed([*FEDLAB, "run", *keys, f"out={out}", "engine=deploy", where], out=out)
        return seconds_per_round(out), out

    with _stock_federation(federation):
        job = Job("DEPLOYED", str(data), str(out := folder / "flwr"), DEPLOYED.rounds)
        timed(["flwr", "run", str(write_app(folder / "app", job)), "--stream"], out=out)
        yield "Flower's FedAvg, SuperLink and SuperNodes", seconds_per_round(out), out
        yield "`engine=deploy` on those", *ours(folder / "plain", "deploy.connection=own")
    archive = bundle_of(app_files(compose([*keys, "engine=deploy"])))
    approve_ahead((node.folder for node in sites_in(federation)[1:]), archive)
    timed([*FEDLAB, "federation", "up", str(federation)])
    try:
        where = f"deploy.federation={federation}"
        yield "`engine=deploy` on `fedlab federation`", *ours(folder / "ours", where)
    finally:
        timed([*FEDLAB, "federation", "down", str(federation)])


@contextmanager
def _stock_federation(folder: Path) -> Iterator[None]:
    """Flower's own processes with a federation's keys, and nothing of ours around them."""
    server, *nodes = sites_in(folder)
    _connect({"address": server.inner_address, "root-certificates": str(server.file("ca.crt"))})
    with ExitStack() as stack:
        stack.enter_context(_running(flower_command(server), server.folder, server.port + 1))
        for node in nodes:
            timed(["flwr", "supernode", "register", str(server.file(f"keys/{node.name}.pub"))])
            write_node_config(node)
            command = flower_command(replace(node, port=server.port + 1))
            stack.enter_context(_running(command, node.folder))
        yield


@contextmanager
def _running(command: Sequence[str], home: Path, port: int | None = None) -> Iterator[None]:
    quiet, environment = subprocess.DEVNULL, os.environ | {"FLWR_HOME": str(home)}
    with subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as process:
        try:
            while port and process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield
        finally:
            process.terminate()


def _connect(connection: dict[str, str | bool]) -> None:
    (home := Path(os.environ["FLWR_HOME"])).mkdir(exist_ok=True)
    config = {"superlink": {"default": "own", "own": connection}}
    (home / "config.toml").write_text(tomli_w.dumps(config))


BENCHMARKS: dict[str, tuple[str, Callable[[Path], Seconds]]] = {
    "app": ("Seconds, whole process", one_app),
    "deployed": ("Seconds per round", deployed),
}


def measure(name: str, repeats: int, scratch: Path) -> None:
    unit, benchmark = BENCHMARKS[name]
    go_offline(scratch)
    seconds, outs = defaultdict[str, list[float]](list), []
    for repeat in range(repeats):
        (folder := scratch / str(repeat)).mkdir()
        for runtime, taken, out in benchmark(folder):
            seconds[runtime].append(taken)
            outs.append(out)
    gap, stock = require_same_weights(W1, outs, "float32"), next(iter(seconds.values()))
    print_row("Runtime", unit, "Times faster", heading=True)
    for runtime, values in seconds.items():
        print_row(runtime, spread(values), ratios(stock, values))
    print(f"\nThe final weights differ by {gap:.0e} of the distance trained.\n", flush=True)


def main() -> None:
    names, repeats = read_arguments(__doc__, list(BENCHMARKS))
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, repeats, Path(scratch))


if __name__ == "__main__":
    main()
