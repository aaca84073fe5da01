"""`fedlab app`. Flower's own command runs these apps in tests/runtimes."""

import shutil
from pathlib import Path

import pytest

import fedlab
from fedlab.flower.export import export_app
from tests.helpers import command, contents
from tests.nodes import require_same_run

KEYS = ["model=custom", "model.factory=mine/model.py:build", "dtype=float64", "rounds=2"]


def write_model(helper="layers"):
    Path("mine").mkdir()
    Path("mine/unrelated.py").write_text("PASSWORD = 1")
    Path(f"mine/{helper}.py").write_text("from torch.nn import Flatten, Linear, Sequential")
    Path("mine/model.py").write_text(
        f"import {helper} as nn\n"
        "def build(shape, classes): return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))"
    )


def test_an_app_holds_the_models_own_files_and_runs_elsewhere_on_any_number_of_nodes():
    write_model()
    fedlab.run(*KEYS, "seed=4", "out=local")
    export_app(Path("app"), [*KEYS, "out=ran"], None)
    assert {path.name for path in contents("app/user_code")} == {"model.py", "layers.py"}
    shutil.rmtree("mine")
    Path("app").rename("moved")
    assert command("flower", "moved", "--nodes", "3", "-c", "seed=4").returncode == 0
    require_same_run("local", "ran")


def test_a_file_that_flower_would_drop_is_named():
    write_model("test_layers")
    with pytest.raises(fedlab.InputError, match=r"leaves files .*test_layers.py"):
        export_app(Path("app"), KEYS, None)
    assert not Path("app").exists()


def test_nothing_is_overwritten_and_bad_keys_write_nothing():
    export_app(Path("app"), [], None)
    before = contents("app")
    with pytest.raises(fedlab.InputError, match="not an empty folder"):
        export_app(Path("app"), ["method=rfl"], None)
    with pytest.raises(fedlab.InputError, match="rounds"):
        export_app(Path("other"), ["round=3"], None)
    assert contents("app") == before
    assert not Path("other").exists()
