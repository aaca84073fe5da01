import json
from pathlib import Path

import pytest
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional as F

import fedlab
from fedlab.runs.folder import RunFolder
from tests.helpers import assemble, blobs, contents, custom, module_of, rows_of, samples_of, saved


def test_the_folder_holds_the_whole_run():
    result = fedlab.run("rounds=5", "eval.every=2", "checkpoint.every=0", "clients=3", "out=run")
    assert {path.name for path in Path("run").glob("[!.]*")} == {
        *("config.yaml", "metrics.jsonl", "summary.json", "model.safetensors"),
        *("checkpoint", "tensorboard", "report.html", "run.log", "inputs.json"),
    }
    rows, summary = rows_of("run", drop=()), json.loads(Path("run/summary.json").read_text())
    assert (result.history, result.summary) == (rows, summary)
    assert [row["round"] for row in rows if "accuracy" in row] == [2, 4, 5]
    assert {path.stem for path in Path("run/checkpoint").iterdir()} == {"round-000005"}
    facts = {
        "format": 2,
        "method": "fedavg",
        "status": "completed",
        "rounds": 5,
        "personalised": False,
    }
    assert facts.items() <= summary.items()
    assert summary["metrics"].items() <= rows[-1].items()
    assert summary["bytes_up"] == 5 * rows[0]["bytes_up"] > 0
    assert sum(client["train"] + client["test"] for client in summary["clients"]) == 1797
    assert {"fedlab", "torch", "flwr"} <= summary["versions"].keys()


def test_tensorboard_reads_each_round_once_after_a_resume():
    fedlab.run("rounds=2", "out=run")
    result = fedlab.resume("run", "rounds=4")
    events = EventAccumulator("run/tensorboard").Reload().Scalars("accuracy")
    assert [event.step for event in events] == [1, 2, 3, 4]
    assert [event.value for event in events] == pytest.approx(
        [r["accuracy"] for r in result.history]
    )


@pytest.mark.parametrize("model", [["model=cnn"], custom("Tied"), custom("batch_norm")])
def test_the_saved_model_gives_the_logged_scores(model):
    metrics = fedlab.run(*model, "partition=dirichlet", "rounds=2", "out=run").metrics
    federation = assemble(*model, "partition=dirichlet")
    module, test = module_of(federation).eval(), federation.data.splits["test"]
    module.load_state_dict(load_file("run/model.safetensors"), strict=True)
    logits = module(test.x).detach()
    assert metrics["accuracy"] == float((logits.argmax(1) == test.y).double().mean())
    assert metrics["loss"] == pytest.approx(float(F.cross_entropy(logits, test.y)), rel=1e-5)


def test_personal_models_give_the_logged_scores():
    keys = ("method=local", "partition=classes", "clients=6")
    summary, federation = fedlab.run(*keys, "rounds=2", "out=run").summary, assemble(*keys)
    assert summary["personalised"]
    assert not Path("run/model.safetensors").exists()
    for index, client in enumerate(summary["clients"]):
        weights = load_file(f"run/personal/client-{index}.safetensors")
        module, (x, y) = (
            module_of(federation, weights, client["architecture"]),
            samples_of(federation, index, "test"),
        )
        assert client["accuracy"] == float((module(x).argmax(1) == y).double().mean())


def test_nothing_is_ever_overwritten():
    fedlab.run("rounds=1", "out=run")
    Path("mine").mkdir()
    Path("mine/report.html").write_text("my thesis")
    before = contents(".")
    for out, message in (
        ("run", "holds a run"),
        ("mine", "holds report.html"),
        ("mine/report.html", "is a file"),
    ):
        with pytest.raises(fedlab.InputError, match=message):
            fedlab.run("rounds=1", f"out={out}")
    with pytest.raises(fedlab.InputError, match="Cannot create the run folder"):
        fedlab.run("rounds=1", "out=mine/report.html/below")
    assert contents(".") == before


def test_runs_started_in_the_same_second_get_their_own_folders(monkeypatch):
    monkeypatch.setattr("fedlab.runs.folder.time.strftime", lambda *_: "noon")
    keys = (*saved(blobs([9])), "rounds=1")
    names = [fedlab.run(*keys).folder.name for _ in range(2)]
    assert names == ["fedavg-file-noon", "fedavg-file-noon-2"]


def test_two_processes_cannot_work_in_one_folder():
    fedlab.run("rounds=1", "out=run")
    with RunFolder(Path("run")).locked(), pytest.raises(fedlab.InputError, match="Another fedlab"):
        fedlab.resume("run", "rounds=2")
