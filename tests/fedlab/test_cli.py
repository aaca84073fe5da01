import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from fedlab.cli.commands import main
from tests.helpers import COMMAND, blobs, command, contents, saved


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=240)


def test_two_runs_of_one_command_give_identical_files():
    for out, threads in (("first", "1"), ("second", "4")):
        environment = os.environ | {"OMP_NUM_THREADS": threads, "PYTHONHASHSEED": threads}
        done = command("run", "method=rfl", "rounds=3", f"out={out}", env=environment)
        assert done.returncode == 0, done.stderr
        assert "personalised" in done.stdout
        assert str(Path(out, "report.html")) in done.stdout
    assert contents("first", "*.safetensors") == contents("second", "*.safetensors") != {}


def test_a_terminal_gets_a_progress_bar():
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    arguments = [COMMAND, "run", *saved(blobs([9])), "rounds=3"]
    subprocess.run(arguments, stderr=terminal, env=environment, check=True, timeout=240)
    shown = os.read(reader, 1 << 16).decode(errors="replace")
    os.close(reader)
    os.close(terminal)
    assert "━" in shown
    assert "3/3" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "train.lrr=1"], "Did you mean train.lr?"),
        (["run", "--rounds=1"], "not of the form KEY=VALUE"),
        (["run", "clients=5000"], "more than the 1797 samples"),
        (["run", "data=file", "data.path=absent.npz"], "no such file"),
        (["run", "data=file"], "data=file needs a value for data.path"),
        (["run", "engine=deploy"], "needs one of deploy.federation"),
        (["run", "engine=deploy", "deploy.federation=absent"], "no part of a federation"),
        (["run", "engine=ray", "ray.address=auto"], "HOST:PORT"),
        (["stability", "engine=deploy"], "needs a simulation"),
        (["run", "--config", "absent.yaml"], "Cannot read the config file"),
        (["resume", "nowhere"], "holds no run"),
        (["list", "mehtod"], "Did you mean method?"),
    ],
)
def test_bad_input_gets_one_line_and_status_two(arguments, message, capsys):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())


def test_keys_may_stand_on_both_sides_of_a_flag(capsys):
    assert main(["run", "rounds=1", "--quiet", "out=run"]) == 0
    assert main(["resume", "run", "--quiet", "rounds=2"]) == 0
    shown = capsys.readouterr()
    assert "After round 2 (global model)" in shown.out
    assert not shown.err


def test_list_loads_neither_torch_nor_flower():
    done = python(
        "import sys; from fedlab.cli.commands import main; main(['list']);"
        "assert not {'torch', 'flwr'} & set(sys.modules)"
    )
    assert done.returncode == 0, done.stderr
    assert all(f"  {name} " in done.stdout for name in ("rfl", "cifar10", "dirichlet", "mixed"))


def test_a_folder_with_its_own_clients_and_experiments():
    for package in ("clients", "experiments"):
        Path(package).mkdir()
        Path(package, "__init__.py").write_text("raise SystemExit('the wrong package')")
    Path("strategies.py").write_text("raise SystemExit('the wrong module')")
    Path("model.py").write_text("from torch import nn\nbuild = lambda s, k: nn.Linear(s[0], k)")
    model = ("model=custom", "model.factory=model.py:build")
    assert command("run", *saved(blobs([9])), *model, "rounds=1").returncode == 0
    assert (
        "strategies.py hides fedlab's own package" in python("import fedlab; fedlab.run()").stderr
    )
