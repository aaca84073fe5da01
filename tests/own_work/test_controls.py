"""Augmentation, warm starts, early stopping, unseen clients, and what the report shows of them."""

import base64
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given as for_all
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_model
from torch import nn
from torch.nn import functional as F

import fedlab
from fedlab.checking.stability import coupled_runs
from fedlab.config.schema import Augment
from fedlab.core.randomness import Stream
from fedlab.data.lazy import LazyShards
from fedlab.readers.layout import SampleLayout
from fedlab.runs.checkpoints import Checkpoints
from fedlab.training.augmentation import Augmentation
from fedlab.training.cohort import Batch
from tests.helpers import assemble, gap, rows_of, saved
from tests.nodes import Network, own_files
from tests.own_work import work
from tests.own_work.reference import CASES, given, run


@for_all(st.integers(0, 2), st.booleans(), st.sampled_from([(5, 6), (2, 5, 6), (5, 6, 3)]))
def test_an_augmented_image_is_a_shift_of_itself_or_its_mirror_and_its_mask_follows(
    crop, flip, shape
):
    keys, layout = (
        Augment(crop=crop, flip=flip or not crop, mean=[], std=[]),
        SampleLayout(kind="classes", positions=(5, 6)),
    )
    x = torch.rand(3, 200, *shape) + 1

    def first_channel(images):
        return images[..., 0] if shape[-1] == 3 else images.reshape(3, 200, -1, 5, 6)[:, :, 0]

    batch = Batch(x, first_channel(x), None, None, Stream.of(0, 1, np.arange(3)))
    moved = Augmentation.of(keys, shape, layout)(batch)
    assert torch.equal(first_channel(moved.x), moved.y)
    padded = F.pad(batch.y, (crop,) * 4)
    options = [
        padded[..., i : i + 5, j : j + 6] for i in range(2 * crop + 1) for j in range(2 * crop + 1)
    ]
    options += [each.flip(-1) for each in options] * keys.flip
    matches = torch.stack([(each == moved.y).flatten(2).all(2) for each in options])
    assert (matches.sum(0) == 1).all()
    assert matches.flatten(1).any(1).all()


def test_augmentation_stays_batched_and_agrees_across_engines():
    keys = (
        "augment.crop=1",
        "augment.flip=true",
        "augment.mean=0.3",
        "augment.std=0.4",
        "model=cnn",
        "data.max_train=90",
    )
    batched, alone = run(*keys, "train.steps=3"), run(*keys, "train.steps=3", "engine=messages")
    assert batched.summary["architectures"][0]["path"].startswith("batched")
    assert gap(batched.state_dict(), alone.state_dict()) < 1e-8
    assert gap(batched.state_dict(), run(*keys[2:], "train.steps=3").state_dict()) > 1e-4


@pytest.mark.parametrize("model", ["linear", "cnn", "unet"])
def test_normalising_by_key_equals_normalising_the_data(model):
    x = torch.rand(40, 2, 6, 6, dtype=torch.float64)
    y = (x[:, 0] > 0.5).long() if model == "unet" else torch.arange(40) % 2
    scaled = (x - torch.tensor([0.5, 0.25])[:, None, None]) / torch.tensor([2, 0.5])[:, None, None]
    keys = f"model={model}", "clients=2", "train.batch_size=null"
    by_key = run(
        *keys,
        "augment.mean=[0.5,0.25]",
        "augment.std=[2,0.5]",
        data=(x[:30], y[:30]),
        test=(x[30:], y[30:]),
    )
    by_hand = run(*keys, data=(scaled[:30], y[:30]), test=(scaled[30:], y[30:]))
    assert by_key.metrics["loss"] == pytest.approx(by_hand.metrics["loss"], abs=1e-8)
    assert np.array_equal(
        fedlab.predict(by_key.folder, x).values, fedlab.predict(by_hand.folder, scaled).values
    )


def test_flips_are_refused_where_targets_may_be_places():
    with pytest.raises(fedlab.InputError, match="cannot tell how these targets move"):
        run("augment.flip=true", data=(torch.rand(60, 1, 6, 6), torch.randn(60, 2)))


def test_large_image_folders_and_npy_folders_are_read_on_demand(monkeypatch):
    for index, image in enumerate(
        np.random.default_rng(0).integers(256, size=(30, 9, 9), dtype="u1")
    ):
        for folder in ("images", "arrays"):
            Path(folder, "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"images/{'ab'[index % 2]}/{index}.png")
        np.save(f"arrays/{'ab'[index % 2]}/{index}.npy", image / 255)
    keys = "data=file", "clients=2", "data.path=images"
    in_memory = run(*keys).state_dict()
    monkeypatch.setattr("fedlab.readers.image_folders.MOST_IN_MEMORY", 100)
    for path in ("images", "arrays"):
        assert isinstance(assemble(*keys[:2], f"data.path={path}").data.splits["train"], LazyShards)
        assert gap(run(*keys, f"data.path={path}").state_dict(), in_memory) < 1e-12


def test_a_warm_start_goes_on_from_a_run_and_outlives_its_file():
    keys = "train.batch_size=null", "model=linear"
    first = run(*keys, "out=first")
    second = run(*keys, "model.weights=first", "out=second", "rounds=1")
    assert gap(second.state_dict(), run(*keys, "rounds=3").state_dict()) < 1e-12
    (first.folder / "model.safetensors").unlink()
    resumed = fedlab.resume("second", "rounds=2", quiet=True)
    assert gap(resumed.state_dict(), run(*keys, "rounds=4").state_dict()) < 1e-12
    assert len(fedlab.predict("second", torch.rand(2, 1, 8, 8)).values) == 2


def test_a_warm_start_that_has_seen_the_test_samples_is_refused():
    run("out=first")
    with pytest.raises(
        fedlab.InputError, match=r"trained on some of this run's test samples.*partition\.seed=0"
    ):
        run("model.weights=first", "seed=1")
    run("model.weights=first", "seed=1", "partition.seed=0")


def test_weights_that_do_not_fit_or_are_pickled_are_refused():
    torch.save(nn.Linear(2, 2).state_dict(), "w.pt")
    save_model(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), "w.safetensors")
    with pytest.raises(fedlab.InputError, match="never unpickles"):
        run("model.weights=w.pt")
    with pytest.raises(fedlab.InputError, match="size mismatch"):
        run("model=linear", "model.weights=w.safetensors")
    with pytest.raises(fedlab.InputError, match=r"only one of them has 3\.weight"):
        run("model.weights=w.safetensors")


def test_real_nodes_start_from_the_servers_weights():
    simulated = own_files()
    save_model(nn.Sequential(nn.Flatten(), nn.Linear(6, 4)), "w.safetensors")
    keys = "data=file", "model=linear", "model.weights=w.safetensors", "rounds=1", "dtype=float64"
    served = Network(*keys).run_on_server()
    assert gap(served.state_dict(), fedlab.run(*keys, *simulated, quiet=True).state_dict()) < 1e-8


def overfitting():
    x = np.random.default_rng(0).normal(size=(120, 30))
    data = saved({"x": x, "y": (x[:, 0] + x[::-1, 1] > 0) * 1})
    return *data, "clients=3", "data.validation=0.3", "train.epochs=3", "model=mlp"


@pytest.mark.parametrize("method", ["fedavg", "fedproto"])
def test_early_stopping_keeps_the_best_model(method):
    keys = *overfitting(), f"method={method}"
    losses = [row["val_loss"] for row in run(*keys, "rounds=16").history]
    stopped = run(*keys, "rounds=16", "stop.patience=3", "out=stopped")
    best = stopped.summary["best_round"]
    assert best == np.argmin(losses[: best + 3]) + 1
    assert len(stopped.history) == best + 3 < 16
    short = run(*keys, f"rounds={best}")
    assert stopped.metrics == short.metrics
    assert stopped.summary["clients"] == short.summary["clients"]
    assert gap(stopped.state_dict("1"), short.state_dict("1")) == 0
    ours, theirs = (
        fedlab.predict(each.folder, "data.npz", client="1") for each in (stopped, short)
    )
    assert np.array_equal(ours.probabilities, theirs.probabilities)
    assert fedlab.resume("stopped", "rounds=30", quiet=True).history == stopped.history


def test_early_stopping_resumes_to_the_same_end_even_from_an_older_checkpoint():
    keys = *overfitting(), "method=local", "stop.metric=val_auroc", "eval.metrics=[auroc]"
    straight = run(*keys, "rounds=9")
    for done in (2, 6):
        folder = run(*keys, f"rounds={done}").folder
        Checkpoints(folder).remove(done)
        resumed = fedlab.resume(folder, "rounds=9", quiet=True)
        assert rows_of(folder) == rows_of(straight.folder)
        assert gap(resumed.state_dict("2"), straight.state_dict("2")) == 0
    assert straight.metrics["val_auroc"] == max(row["val_auroc"] for row in straight.history)


def test_early_stopping_on_real_nodes():
    simulated = own_files()
    keys = (
        "data=file",
        "data.validation=0.3",
        "stop.patience=1",
        "train.lr=3",
        "rounds=9",
        "dtype=float64",
    )
    served, local = Network(*keys).run_on_server(), fedlab.run(*keys, *simulated, quiet=True)
    assert served.summary["stopped_early"]
    assert served.summary["best_round"] == local.summary["best_round"]
    assert gap(served.state_dict(), local.state_dict()) < 1e-8


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["stop.patience=2"], r"Set data\.validation"),
        (["stop.metric=accuracy"], "no validation score"),
        (["stop.metric=val_auroc", "data.validation=0.2"], r"Add a score with eval\.metrics"),
        (["stop.patience=2", "data.validation=0.2", "privacy=dp"], "epsilon does not cover"),
    ],
)
def test_early_stopping_is_never_on_test_scores_or_unaccounted(keys, cause):
    with pytest.raises(fedlab.InputError, match=cause):
        run(*keys)


def test_unseen_clients_never_train_and_are_scored_apart():
    data, start = given("classes"), work.dense(None, 3)
    result = run("eval.unseen_clients=0.3", "eval.metrics=[auroc]", model=start, **data)
    (unseen,) = (each for each in result.summary["clients"] if not each["train"])
    rest = {key: {n: v for n, v in own.items() if n != unseen["name"]} for key, own in data.items()}
    without = run("eval.metrics=[auroc]", model=start, **rest)
    assert gap(result.state_dict(), without.state_dict()) < 1e-12
    assert result.history[0]["bytes_down"] == without.history[0]["bytes_down"]
    for name in ("accuracy", "auroc"):
        assert result.metrics[f"seen_{name}"] == pytest.approx(without.metrics[name])
        assert result.metrics[f"unseen_{name}"] == pytest.approx(unseen[name])


@pytest.mark.parametrize("method", ["fedavg", "pooled"])
def test_each_clients_score_alone_is_that_of_local_training(method):
    keys = *CASES["multilabel"].overrides(), "train.momentum=0.5"
    beside = run(*keys, f"method={method}", "report.alone=true", "fraction=0.5").summary["clients"]
    local = run(*keys, "method=local").summary["clients"]
    assert [each["alone_auroc"] for each in beside] == [each["auroc"] for each in local]


def charts_of(result):
    page = (result.folder / "report.html").read_text()
    found = re.findall(r'<img alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)"', page)
    return {title: base64.b64decode(svg).decode() for title, svg in found}


@pytest.mark.parametrize(
    ("name", "keys", "titles"),
    [
        (
            "weighted_loss",
            ["eval.metrics=[auprc,calibration_error]", "report.alone=true"],
            [
                "AUPRC",
                "Own loss",
                "Calibration",
                "Confusion matrix",
                "ROC, with the area under each curve",
                "Accuracy by client",
            ],
        ),
        (
            "multilabel",
            ["engine=messages"],
            ["AUROC", "Macro F1", "F1 by class", "AUROC by client"],
        ),
        ("segmentation", ["report.samples=true"], ["Dice", "Dice by class", "Test images"]),
        ("next_token", [], ["Perplexity", "Loss by position"]),
        ("survival", [], ["C-index", "Survival of each half"]),
        ("several_outputs", [], ["Error", "R²", "Predicted and true"]),
    ],
)
def test_the_report_has_each_tasks_pictures(name, keys, titles, no_drawing):
    assert set(titles) <= charts_of(run(*CASES[name].overrides(), *keys)).keys()


def test_the_report_shows_no_test_image_unasked_and_no_picture_under_privacy(no_drawing):
    assert "Test images" not in charts_of(run(*CASES["segmentation"].overrides()))
    private = run(*CASES["classification"].overrides(), "privacy=dp", "eval.metrics=[auroc]")
    assert charts_of(private).keys() == {"Accuracy", "Loss", "AUROC", "Privacy spent"}


def test_the_confusion_matrix_counts_the_predictions(monkeypatch, no_drawing):
    from sklearn.metrics import confusion_matrix

    drawn = []
    monkeypatch.setattr(
        "fedlab.report.drawing._confusion", lambda picture: drawn.append(picture) or ""
    )
    folder, tests = run("method=fedproto", **given("classes")).folder, given("classes")["test"]
    truth = [y for own in tests.values() for _, y in own.items]
    assert np.array_equal(
        drawn[0].counts, confusion_matrix(truth, fedlab.predict(folder, tests).values)
    )


def test_a_sweep_selects_by_an_own_metric():
    keys = [key for key in CASES["classification"].overrides() if not key.startswith("train.")]
    metric = f"eval.metrics=[{work.__file__}:margin]"
    fedlab.sweep(
        *keys, metric, "data.validation=0.3", "train.lr=0.0001,0.2", "out=swept", quiet=True
    )
    table = fedlab.compare("swept", select="val_margin", metric="margin")
    assert "0.2" in table.markdown
    assert "0.0001" not in table.markdown


def test_compare_takes_runs_for_seeds_of_one_setting_only_if_their_objects_agree():
    data, fewer = given("classes"), given("classes")
    del fewer["data"]["basel"].items[0]
    for seed, own in enumerate((data, data, fewer)):
        run(
            f"seed={seed}",
            f"out=all/{seed}",
            model=work.WithFeatures,
            loss=work.with_small_features,
            **own,
        )
    assert sorted(row["seeds"] for row in fedlab.compare("all").rows) == [1, 2]


def test_compare_takes_a_tasks_own_headline_and_its_worst_client():
    result = run(*CASES["segmentation"].overrides())
    (row,) = fedlab.compare(result.folder).rows
    assert (row["metric"], row["trivial"]) == ("dice", result.metrics["baseline_dice"])
    assert row["worst_client"] == min(client["dice"] for client in result.summary["clients"])


def test_stability_changes_a_sample_that_is_read_on_demand():
    assert coupled_runs(*CASES["classification"].overrides(), pairs=1).distances.min() > 1e-4
