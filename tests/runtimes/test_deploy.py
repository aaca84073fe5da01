"""engine=deploy, with a real SuperLink and three SuperNodes on one machine, over TLS."""

import shutil
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import fedlab
from fedlab.deploy import credentials
from fedlab.deploy.machine import free_port
from tests.helpers import cases, custom, gap, rows_of
from tests.machines import Machine, can_isolate, wait_for
from tests.nodes import (
    ACROSS_RUNTIMES,
    NAMES,
    approve,
    hold_nothing_back,
    own_files,
    require_same_run,
)
from tests.own_work.reference import CASES, FILE, expected

pytestmark = pytest.mark.xdist_group("federation")
DEPLOY = ("fedlab", "run", "engine=deploy", "deploy.federation=fed")


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("federation")
    own_files(folder=folder / "data")
    with Machine(folder) as machine:
        machine.port = free_port()
        nodes = ("--nodes", ",".join(NAMES), "--data", "data/{name}.npz", "--port", machine.port)
        machine.check("fedlab", "federation", "init", "fed", *nodes)
        hold_nothing_back(folder / "fed")
        machine.check("fedlab", "federation", "up", "fed")
        yield machine
        machine.check("fedlab", "federation", "down", "fed")
        wait_for(lambda: not machine.processes(), 60)
        assert not can_isolate() or machine.attempts_to_leave() == 0


def prepare(federation, kind, *keys):
    """Gives the nodes their files and runs the same locally. Returns the `out` key for them."""
    approve((federation.folder / "fed/nodes").iterdir(), *keys)
    fedlab.run(*keys, *own_files(kind, federation.folder / "data"), "out=local")
    return f"out={Path('deployed').absolute()}"


def require_the_local_result(federation):
    def model_of(client):
        models = (federation.folder / "fed/nodes" / NAMES[client]).rglob("model.safetensors")
        return max(models, key=lambda path: path.stat().st_mtime)

    require_same_run("local", "deployed", model_of)
    assert Path("deployed/report.html").exists()


@pytest.mark.parametrize("case", cases(ACROSS_RUNTIMES, *ACROSS_RUNTIMES.keys() - {"rfl"}))
def test_real_nodes_give_the_local_result(federation, case):
    output = federation.check(*DEPLOY, *case[1:], prepare(federation, *case))
    assert "round 2/3" in output
    require_the_local_result(federation)


@pytest.mark.matrix
def test_real_nodes_run_a_users_dataset_loss_and_metric_and_resume(federation):
    case, out = CASES["weighted_loss"], Path("deployed").absolute()
    keys = [key for key in case.overrides() if key != "rounds=2"]
    keys += [f"eval.metrics=[auroc,{FILE}:margin]"]
    approve((federation.folder / "fed/nodes").iterdir(), *keys)
    federation.check(*DEPLOY, *keys, "rounds=1", f"out={out}")
    federation.check("fedlab", "resume", out, "rounds=2")
    assert gap(load_file(out / "model.safetensors"), expected(case).state_dict()) < 1e-8
    assert {"auroc", "margin", "own_loss"} <= rows_of(out)[-1].keys()
    assert fedlab.predict(out, torch.zeros(2, 5)).probabilities.shape == (2, 3)


def test_no_user_of_the_servers_machine_gets_around_the_gate(federation):
    script = (
        "import httpx, ssl, sys\n"
        "trust, inner = ssl.create_default_context(cafile='fed/server/ca.crt'), sys.argv[1]\n"
        "kind = {'content-type': 'application/protobuf'}\n"
        "for call in ('control/list-nodes', 'fleet/register-node', 'runtime/acquire-task'):\n"
        "    answer = httpx.post(f'https://{inner}/v1/{call}', headers=kind, verify=trust)\n"
        "    print(answer.status_code)\n"
    )
    output = federation.check("python", "-c", script, f"127.0.0.1:{federation.port + 1}")
    assert output.split() == ["403", "403", "401"]


def test_an_unregistered_key_is_refused(federation):
    stranger = shutil.copytree(
        federation.folder / "fed/nodes/basel",
        Path("stranger").absolute(),
        ignore=shutil.ignore_patterns("pid", "flower*"),
    )
    (stranger / "node.key").write_bytes(credentials.node_keys()[0])
    status, output = federation.run("fedlab", "federation", "up", stranger)
    assert status == 1
    assert "The node basel cannot join. The server does not know this key" in output
    assert "Traceback" not in output + (stranger / "flower.log").read_text()


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("file", "message"), [("operator.token", "operator token"), ("ca.crt", "not this federation's")]
)
def test_another_federations_operator_is_refused(federation, file, message):
    operator = shutil.copytree(federation.folder / "fed/operator", Path("operator").absolute())
    (operator / file).write_bytes(b"x" if "token" in file else credentials.certificates("a")[0])
    status, output = federation.run(*DEPLOY, f"deploy.federation={operator}")
    assert status == 2
    assert message in output


@pytest.mark.matrix
def test_ctrl_c_stops_the_server_too_and_the_run_resumes(federation):
    case = (*ACROSS_RUNTIMES["rfl"], *custom("Pausing"), "rounds=4")
    process = federation.start(*DEPLOY, *case[1:], prepare(federation, *case))
    wait_for(lambda: "round 1/4" in process.log.read_text())
    (pause := federation.folder / "fed/nodes/basel/pause").touch()
    try:
        wait_for(pause.with_name("paused").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        wait_for(lambda: not any("flwr-serverapp" in p for p in federation.processes().values()))
    finally:
        pause.unlink()
    assert 1 <= len(rows_of("deployed")) < 4
    federation.check("fedlab", "resume", Path("deployed").absolute())
    require_the_local_result(federation)


@pytest.mark.matrix
def test_after_ctrl_c_nodes_drop_endless_work(federation):
    case = (*ACROSS_RUNTIMES["fedavg"], *custom("Pausing"))
    out, log = prepare(federation, *case), federation.folder / "fed/nodes/basel/flower.log"
    before = len(log.read_text())
    process = federation.start(*DEPLOY, *case[1:], "train.epochs=1000000000", "out=endless")
    wait_for(lambda: "successfully" in log.read_text()[before:].partition("Receiving: train")[2])
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    wait_for(lambda: "The work was dropped" in log.read_text())

    federation.check(*DEPLOY, *case[1:], "round.quorum=3", out)
    require_the_local_result(federation)


@pytest.mark.matrix
def test_a_superlink_and_supernodes_of_ones_own_work_for_both_commands(machine):
    _, *keys = ACROSS_RUNTIMES["fedavg"]
    fedlab.run(*keys, *own_files(), "out=local")
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    port, where = free_port(), ("--insecure", "--host", "127.0.0.1", "--port")
    link = machine.start(
        "flower-superlink", *where, port, "--disable-runtime-dependency-installation", **quiet
    )
    wait_for(lambda: "Uvicorn running" in link.log.read_text())
    for index, name in enumerate(NAMES):
        node = f'partition-id={index} num-partitions=3 name="{name}" min-rows=1'
        node += f' data-path="data/{name}.npz"'
        given = ("--superlink", f"127.0.0.1:{port}", "--node-config", node)
        machine.start(
            "flower-supernode", *where, free_port(), *given, FLWR_HOME=f"home-{name}", **quiet
        )
    (machine.folder / "flower-home").mkdir(exist_ok=True)
    (machine.folder / "flower-home/config.toml").write_text(
        f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "127.0.0.1:{port}"\n'
        "insecure = true\n"
    )
    machine.check(*DEPLOY[:3], "deploy.connection=own", *keys, "out=deployed", **quiet)
    require_same_run("local", "deployed")
    machine.check("fedlab", "app", "app", *keys)
    output = machine.check("flwr", "run", "app", "own", "--stream", **quiet)
    require_same_run("local", Path(output.partition("Report: ")[2].splitlines()[0]).parent)


@pytest.mark.matrix
def test_a_run_that_the_nodes_cannot_do_is_refused_and_leaves_no_folder(federation):
    own_files(folder=federation.folder / "data")
    out = Path("deployed").absolute()
    status, output = federation.run(*DEPLOY, "data=file", "clients=5", f"out={out}")
    assert status == 2
    assert "clients=5, but the federation has 3 nodes" in output
    assert not out.exists()
