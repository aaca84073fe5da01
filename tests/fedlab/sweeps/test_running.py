import json
from pathlib import Path

import pytest

import fedlab
from fedlab.sweeps.planning import plan
from tests.helpers import blobs, command, contents, rows_of, saved

pytestmark = pytest.mark.usefixtures("no_charts")
SMALL = ("rounds=2", "data.max_train=60", "clients=3", "out=study")


def folders(*keys):
    return [run.folder.name for run in plan(keys, None)[1]]


def test_a_key_applies_to_those_that_take_it():
    runs = plan(
        ["method=fedavg,fedprox", "method.mu=0.1,1", "model.hidden=[4,4],[8]", "seed=range(0,2)"],
        None,
    )[1]
    found = {(r.config.method.name, getattr(r.config.method, "mu", None)) for r in runs}
    assert (len(runs), found) == (12, {("fedavg", None), ("fedprox", 0.1), ("fedprox", 1)})
    with pytest.raises(fedlab.InputError, match=r"Unknown key method\.nu"):
        plan(["method=fedavg,fedprox", "method.nu=1"], None)


@pytest.mark.parametrize(
    ("text", "seeds"),
    [("range(3)", [0, 1, 2]), ("range(1, 6, 2)", [1, 3, 5]), ("choice(4,2)", [4, 2])],
)
def test_hydras_ways_to_write_several_values(text, seeds):
    assert [run.config.seed for run in plan([f"seed={text}"], None)[1]] == seeds


def test_a_folder_is_named_by_settings_and_contents_and_not_by_position():
    same = folders("seed=1", "train.lr=1e-1", "workers=2", "states.memory_mb=5")
    assert same == folders("seed=0,1")[1:]
    keys = saved(blobs([9, 9]), "a, b.npz")
    (before,) = folders(*keys)
    saved(blobs([9, 9], seed=1), "a, b.npz")
    assert folders(*keys) != [before]


def test_finished_runs_are_skipped_and_unfinished_ones_resumed():
    first, second = fedlab.sweep(*SMALL, "seed=0,1")
    untouched, rows = contents(first.folder), rows_of(second.folder)
    (second.folder / "checkpoint/round-000002.safetensors").unlink()
    (second.folder / "summary.json").write_text(json.dumps(second.summary | {"status": "running"}))
    assert len(fedlab.sweep(*SMALL, "seed=0,1,2")) == len(list(Path("study").iterdir())) == 3
    assert (contents(first.folder), rows_of(second.folder)) == (untouched, rows)
    seconds = [row["seconds"] for row in rows_of(second.folder, drop=())]
    assert [a == row["seconds"] for a, row in zip(seconds, second.history)] == [True, False]


def test_a_bad_setting_stops_all_before_any_work_and_a_failed_run_stops_no_other():
    with pytest.raises(fedlab.InputError, match="average weights"):
        fedlab.sweep(*SMALL, "method=fedavg,rfl", "aggregator=median")
    with pytest.raises(fedlab.InputError, match="Hydra refuses"):
        fedlab.sweep(*SMALL, "hydra/launcher=absent")
    with pytest.raises(fedlab.InputError, match="n_jobs should be at least 1"):
        fedlab.sweep(*SMALL, "hydra/launcher=joblib", "hydra.launcher.n_jobs=0")
    assert not Path("study").exists()
    with pytest.raises(fedlab.RunError, match="1 of 2 runs failed"):
        fedlab.sweep(*SMALL, "train.lr=1e30,0.1")
    comparison = fedlab.compare("study")
    assert len(comparison.rows) == 1
    assert "did not complete" in comparison.notes[0]


@pytest.mark.matrix
def test_hydras_joblib_launcher_gives_the_same_runs():
    keys = (*SMALL, "method=fedavg,scaffold")
    done = command(
        "run", "-m", *keys, "out=par allel", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    )
    assert done.returncode == 0, done.stderr
    for result in fedlab.sweep(*keys):
        assert rows_of(Path("par allel", result.folder.name)) == rows_of(result.folder)
    assert {path.name for path in Path().iterdir()} == {"study", "par allel"}


def test_each_file_gets_its_own_neighbours_as_they_are_now():
    def write(folder, width):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "layers.py").write_text(f"WIDTH = {width}")
        Path(folder, "model.py").write_text(
            "from layers import WIDTH\nfrom fedlab.models.builtin import mlp\n"
            "def build(shape, classes): return mlp(shape, classes, [WIDTH])"
        )

    write("a", 1)
    for width in (20, 300):
        write("b", width)
        results = fedlab.sweep(
            *SMALL, "model=custom", "model.factory=a/model.py:build,b/model.py:build"
        )
        assert [r.summary["architectures"][0]["weights"] for r in results] == [85, 75 * width + 10]


def test_rows_are_paired_under_the_same_faults_and_a_fixed_split_is_a_row_of_its_own():
    keys = (*SMALL, "method.mu=0", "seed=0,1")
    fedlab.sweep(*keys, "method=fedavg,fedprox", "faults.clients=0,1")
    fedlab.sweep(*keys, "method=fedprox", "partition.seed=0")
    rows = fedlab.compare("study").rows
    assert [row["seeds"] for row in rows] == [2] * 5
    assert [row["difference"] for row in rows if row["pairs"]] == [0, 0]


def test_a_config_files_key_applies_to_those_that_take_it_too():
    runs = plan(["method=fedavg,fedprox"], {"method": {"mu": 0.5}})[1]
    assert [getattr(run.config.method, "mu", None) for run in runs] == [None, 0.5]
    with pytest.raises(fedlab.InputError, match=r"Unknown key method\.nu"):
        plan(["method=fedavg,fedprox"], {"method.nu": 0.5})


def test_a_run_that_was_extended_does_not_pass_for_the_sweeps_own():
    (first,) = fedlab.sweep(*SMALL)
    fedlab.resume(first.folder, "rounds=3")
    with pytest.raises(fedlab.InputError, match="resumed with rounds=3, and this sweep has 2"):
        fedlab.sweep(*SMALL, "seed=0,1")
    assert len(list(Path("study").iterdir())) == 1
    first.folder.rename("study/longer")
    assert fedlab.sweep(*SMALL)[0].metrics == first.metrics


def test_a_sweep_inside_a_runs_folder_is_compared_too():
    fedlab.run(*SMALL)
    fedlab.sweep(*SMALL, "seed=1,2")
    assert [row["seeds"] for row in fedlab.compare("study").rows] == [3]
