"""What every recipe gets: the run folder, resuming, sweeps and refusals."""

import json
from pathlib import Path

import numpy as np
import pytest

import fedlab
from centralized.ha_imvc import HAIMVC
from fedlab.cli import commands
from tests.helpers import RECIPES, contents, rows_of

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.fixture
def keys():
    rng = np.random.default_rng(0)
    classes = np.arange(90) % 3
    a, b = (np.eye(3)[classes] + 0.5 * rng.standard_normal((90, 3)) for _ in range(2))
    np.savez("views.npz", a=a, b=b, y=classes)
    return ("method=ha_imvc", "data.path=views.npz", "method.repeats=3", "method.baselines=false")


def interrupt(keys, monkeypatch, error):
    """In the third of three fits. Returns the calls of `fit`, which go on being counted."""
    calls, fit = [], HAIMVC.fit

    def counted(*arguments, **options):
        calls.append(1)
        if len(calls) == 3:
            raise error
        return fit(*arguments, **options)

    monkeypatch.setattr(HAIMVC, "fit", counted)
    with pytest.raises((KeyboardInterrupt, fedlab.RunError)):
        fedlab.run(*keys, "workers=1", "out=stopped")
    return calls


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, "interrupted"), (MemoryError, "failed")]
)
def test_a_resume_repeats_no_finished_part_and_changes_no_bit(keys, error, status, monkeypatch):
    fedlab.run(*keys, "workers=1", "out=straight")
    calls = interrupt(keys, monkeypatch, error)
    assert json.loads(Path("stopped/summary.json").read_text())["status"] == status
    Path("views.npz").rename("moved.npz")
    assert fedlab.resume("stopped", "data.path=moved.npz").summary["status"] == "completed"
    assert len(calls) == 4
    assert rows_of("stopped") == rows_of("straight")
    for pattern in ("*.safetensors", "*.csv"):
        assert contents("stopped", pattern) == contents("straight", pattern)


def test_a_resume_with_other_data_or_keys_is_refused(keys, monkeypatch):
    interrupt(keys, monkeypatch, KeyboardInterrupt)
    before = contents("stopped")
    with pytest.raises(fedlab.InputError, match="neighbors cannot change"):
        fedlab.resume("stopped", "method.neighbors=3")
    np.savez("views.npz", **{name: x[::-1] for name, x in np.load("views.npz").items()})
    with pytest.raises(fedlab.InputError, match="path is not what it was"):
        fedlab.resume("stopped")
    assert contents("stopped") == before


def test_only_a_run_of_the_first_release_takes_another_encoding(keys, monkeypatch):
    interrupt(keys, monkeypatch, KeyboardInterrupt)
    with pytest.raises(fedlab.InputError, match="encoding is not what it was"):
        fedlab.resume("stopped", "data.encoding=windows-1251")
    config, summary = Path("stopped/config.yaml"), Path("stopped/summary.json")
    config.write_text(config.read_text().replace("protocol: 2", ""))
    content = json.loads(summary.read_text())
    del content["origin"]["protocol"], content["origin"]["data.encoding"]
    summary.write_text(json.dumps(content))
    assert fedlab.resume("stopped", "data.encoding=windows-1251").summary["status"] == "completed"
    assert "protocol: 1" in config.read_text()


@pytest.mark.matrix
def test_the_saved_config_repeats_the_run_in_other_processes(keys):
    first = fedlab.run(*keys, "seed=4", "workers=1", "out=first")
    fedlab.run("workers=2", "out=second", config="first/config.yaml")
    assert contents("second", "*.safetensors") == contents("first", "*.safetensors")
    assert fedlab.run(*keys, "workers=1").history[0] != first.history[0]


def test_a_sweep_skips_what_is_finished_and_is_compared(keys):
    words = (*keys, "workers=1", "method.neighbors=2,5", "seed=0,1", "out=sweep")
    results, before = fedlab.sweep(*words), contents("sweep", "summary.json")
    fedlab.sweep(*words)
    assert contents("sweep", "summary.json") == before
    table = fedlab.compare("sweep")
    means = np.reshape([each.metrics["accuracy"] for each in results], (2, 2)).mean(1)
    assert table.metric == "accuracy"
    assert [row["mean"] for row in table.rows] == pytest.approx(means)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run method=cfl rounds=3", "Unknown key rounds. method=cfl takes"),
        ("run method=cfl alpha=0.1", "Did you mean method.alpha"),
        ("run method=cfl method.alpha=2", "method.alpha"),
        ("run method=cfl data=digits", "Unknown key data"),
        ("run method=cfl data.path=nowhere.csv", "nowhere.csv"),
        ("run method=rpo device=cuda:99", "no such GPU"),
        ("check method=salaad", "runs on one machine"),
        ("stability method=rpo", "runs on one machine"),
        ("app folder method=cfl", "runs on one machine"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(words, message, capsys):
    assert commands.main(words.split()) == 2
    assert message in " ".join(capsys.readouterr().err.split())
    assert not list(Path().iterdir())


def test_a_users_file_in_the_folder_is_not_overwritten():
    Path("alarms.csv").write_text("mine")
    with pytest.raises(fedlab.InputError, match=r"already holds alarms\.csv"):
        fedlab.run(*RECIPES["cfl"], "out=.")
