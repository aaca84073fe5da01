"""Datasets and modules as people really have them, and the errors of faulty ones."""

import random
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset

import fedlab
from tests.fedlab.models import quirks
from tests.helpers import command, gap, saved
from tests.own_work import work
from tests.own_work.reference import CASES, expected, given, outputs_on, run


@pytest.mark.parametrize(
    ("data", "task"),
    [
        *(("classes", "classification"), ("yes_or_no", "classification"), ("labels", "multilabel")),
        *(("numbers", "multi_regression"), ("masks", "segmentation"), ("tokens", "next_token")),
    ],
)
def test_the_task_is_recognised_and_a_built_in_model_serves_it(data, task):
    model = {"masks": "unet", "tokens": "lstm"}.get(data, "mlp")
    assert run(f"model={model}", "rounds=1", **given(data)).summary["task"] == task


def test_targets_that_may_mean_two_things_are_asked_about():
    with pytest.raises(fedlab.InputError, match=r"data\.task, which may be: regression, survival"):
        run(**given("times"))


def test_a_tensor_dataset_is_the_same_run_as_its_npz():
    x, y = torch.randn(90, 5), torch.arange(90) % 3
    from_file = run(*saved({"x": x, "y": y}), "clients=3", "train.shuffle=true")
    for data in (TensorDataset(x, y), (x.numpy(), y.numpy()), list(zip(x, y))):
        ours = run("clients=3", "train.shuffle=true", data=data, loss=nn.CrossEntropyLoss())
        assert gap(ours.state_dict(), from_file.state_dict()) < 1e-12


@pytest.mark.parametrize("name", ["labels", "masks", "times"])
def test_arrays_in_files_pose_the_same_task_as_a_dataset(name):
    items = given(name)["data"]["basel"].items
    x, y = (torch.stack(each).numpy() for each in zip(*items))
    Path("arrays").mkdir()
    np.save("arrays/x.npy", x)
    np.save("arrays/y.npy", y)
    keys = ["clients=2", *["data.task=survival"] * (name == "times")]
    ours = run(*keys, data=items).state_dict()
    assert gap(run(*keys, *saved({"x": x, "y": y})).state_dict(), ours) < 1e-12
    assert gap(run(*keys, "data=file", "data.path=arrays").state_dict(), ours) < 1e-12


def test_the_callers_module_is_left_alone_and_its_weights_are_the_start():
    module = work.dense(None, 3)
    before = {name: value.clone() for name, value in module.state_dict().items()}
    result = run("train.lr=0", model=module, **given("classes"))
    assert gap(result.state_dict(), before) < 1e-12
    run(model=module, **given("classes"))
    assert gap(module.state_dict(), before) == 0
    assert module[0].weight.dtype == torch.float32


def test_a_list_of_models_is_dealt_to_the_clients():
    models = [work.dense(None, 3), work.WithFeatures, lambda shape, k: nn.Linear(shape[0], k)]
    result = run("method=local", model=models, **given("classes"))
    assert [each["weights"] for each in result.summary["architectures"]] == [75, 75, 18]
    nn.Linear(5, 3).load_state_dict(result.state_dict("zurich"))


@pytest.mark.parametrize("name", ["tuple_in_training", "dict_in_training"])
def test_further_outputs_in_training_are_left_out_of_the_loss_with_a_warning(name):
    result = run(model=getattr(quirks, name), data=(torch.rand(60, 6), torch.arange(60) % 2))
    assert any("only its prediction has a loss" in note for note in result.summary["notes"])


def test_a_model_may_know_classes_that_the_data_lacks():
    result = run("out=wide", model=work.dense(None, 5), **given("classes"))
    found = fedlab.predict("wide", torch.randn(4, 5), model=work.dense(None, 5))
    assert result.summary["classes"] == found.classes == list("01234")


class Jittered(Dataset):
    """It draws from all three global generators."""

    def __init__(self, items):
        self.items, self.threads = items, set()

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.threads.add(threading.current_thread().name)
        x, y = self.items[index]
        return x + 0.1 * (torch.randn(5) + np.random.randn() + random.random()), y


def test_random_transforms_repeat_and_resume_to_the_same_bits():
    def objects():
        data = given("classes")
        return data | {"data": {name: Jittered(own.items) for name, own in data["data"].items()}}

    start = work.dense(None, 3)
    straight = run("rounds=4", "workers=1", model=start, **objects()).state_dict()
    run("workers=2", "out=first", model=start, **objects())
    torch.manual_seed(5)  # neither this nor a module's new weights matter
    resumed = fedlab.resume("first", "rounds=4", quiet=True, model=work.dense(None, 3), **objects())
    assert gap(resumed.state_dict(), straight) == 0
    assert (
        gap(run("rounds=4", "engine=messages", model=start, **objects()).state_dict(), straight)
        < 1e-12
    )
    assert gap(run("rounds=4", model=start, **given("classes")).state_dict(), straight) > 1e-4


def test_each_round_and_client_draws_anew_and_the_next_batch_is_read_ahead():
    seen, data = [], {name: Jittered([(torch.zeros(5), k % 2) for k in range(16)]) for name in "ab"}

    class Watching(nn.Linear):
        def forward(self, x):
            if self.training and len(x) == 8:
                seen.append(float(x.detach().sum()))
            return super().forward(x)

    run(
        "engine=messages",
        "workers=1",
        model=Watching(5, 2),
        data=data,
        test=(torch.randn(6, 5), torch.arange(6) % 2),
    )
    assert len(set(seen)) == len(seen) == 8
    assert len(data["a"].threads) > 1


def test_a_resume_needs_the_same_objects():
    run("out=first", model=work.one_logit, **given("yes_or_no"))
    with pytest.raises(fedlab.InputError, match="pass it again as model="):
        fedlab.resume("first", "rounds=3", **given("yes_or_no"))
    with pytest.raises(fedlab.InputError, match="data is not the same"):
        fedlab.resume(
            "first",
            "rounds=3",
            model=work.one_logit,
            data=given("yes_or_no")["test"],
            test=given("yes_or_no")["data"],
        )
    with pytest.raises(fedlab.InputError, match="loss= is not what the run was given"):
        fedlab.resume(
            "first", "rounds=3", loss=F.l1_loss, model=work.one_logit, **given("yes_or_no")
        )


def test_hugging_face_data_sets_and_flower_datasets():
    import datasets
    from flwr_datasets import FederatedDataset

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=60)
    images = [Image.fromarray((rng.integers(100, size=(4, 4)) + 150 * k).astype("u1")) for k in y]
    table = datasets.Dataset.from_dict({"image": images, "label": y})
    table = table.cast_column("label", datasets.ClassLabel(names=["dark", "bright"]))
    result = run("clients=3", "rounds=8", data=table)
    assert (result.summary["classes"], result.metrics["accuracy"]) == (["dark", "bright"], 1)

    datasets.Dataset.from_dict({"x": rng.normal(size=(60, 3)), "label": y}).to_parquet(
        "train.parquet"
    )
    files = {"dataset": str(Path.cwd()), "data_files": "train.parquet", "cache_dir": "hf"}
    federated = FederatedDataset(partitioners={"train": 4}, **files)
    assert [each["train"] + each["test"] for each in run(data=federated).summary["clients"]] == [
        15
    ] * 4


def test_a_transformers_language_model_is_scored_as_it_scores_itself():
    import transformers

    sizes = {"vocab_size": 9, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 2}
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    )
    result = run("rounds=1", model=model, **given("records"))
    model.double().eval().load_state_dict(result.state_dict())
    items = [item for own in given("records")["test"].values() for item in own.items]
    theirs = model(**next(iter(DataLoader(items, batch_size=100)))).loss.item()
    assert result.metrics["loss"] == pytest.approx(theirs, abs=1e-6)


def spoilt(item):
    data = given("classes")
    data["data"]["geneva"].items[7] = item
    return data


class Raising(tuple):
    def __getitem__(self, index):
        raise OSError("the disk is gone")


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (Raising((0, 0)), "it raised OSError: the disk is gone"),
        ((torch.zeros(6), 1), r"its input has shape \(6,\), and the first item's has \(5,\)"),
        ((torch.zeros(5), "cat"), "its target is text"),
        ((torch.zeros(5), 0.5), "its target is float64"),
        ((torch.zeros(5), None), "its target is None"),
        ((torch.zeros(5), -1), "its label is -1"),
        ((torch.full((5,), torch.nan), 1), "its input holds NaN"),
    ],
)
def test_a_faulty_item_is_named_before_any_round(item, cause):
    with pytest.raises(fedlab.InputError, match=f"client geneva, item 7: {cause}"):
        run("out=never", **spoilt(item))
    assert not Path("never").exists()


_OUTSIDE = nn.Parameter(torch.ones(1))


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        (
            {"loss": nn.CrossEntropyLoss(reduction="none")},
            r"items 0, 1, 3 .* client basel.*returned shape \(16,\)",
        ),
        ({"loss": lambda o, y: F.cross_entropy(o, y).item()}, "client basel.*returned float"),
        ({"loss": lambda o, y: F.cross_entropy(o, y).detach()}, "no gradient in the model"),
        ({"loss": lambda o, y: F.cross_entropy(o, y) + _OUTSIDE.sum()}, "weights of its own"),
        ({"loss": F.binary_cross_entropy}, r"outputs \(16, 3\) and targets \(16,\): it raised"),
        ({"metrics": {"each": lambda o, y: o[:, 0]}}, "each, on .* should return one number"),
        ({"metrics": ["aurok"]}, "Did you mean auroc"),
        ({"local_update": lambda model: None}, r"should take \(model, loader\)"),
        ({"data": [(torch.zeros(9, 5), torch.zeros(9))] * 2}, "one sample or one client's"),
        ({"model": "cnn"}, "model=cnn"),
        ({"model": nn.Linear(5, 2)}, "one logit per class"),
        ({"data": DataLoader([1]), "test": None}, r"Pass its \.dataset"),
    ],
)
def test_a_faulty_object_is_refused_before_any_round(objects, cause):
    with pytest.raises(fedlab.InputError, match=cause):
        run(**given("classes") | objects)


@pytest.mark.parametrize("loss", [F.mse_loss, lambda outputs, y: (outputs - y).abs().mean()])
def test_a_loss_that_compares_every_output_with_every_target_is_refused(loss):
    with pytest.raises(fedlab.InputError, match="every output with every target"):
        run(model=nn.Linear(5, 1), data=(torch.randn(60, 5), torch.randn(60)), loss=loss)


def test_a_module_whose_copy_would_use_the_originals_layers_is_refused():
    class Closing(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(5, 3).double()
            self.apply_it = lambda x: self.layer(x)

        def forward(self, x):
            return self.apply_it(x)

    with pytest.raises(fedlab.InputError, match="through a lambda"):
        run(model=Closing(), **given("classes"))


def test_a_model_that_reads_the_token_it_should_predict_is_refused():
    model = work.Recurrent()
    model.gru = nn.GRU(4, 3, batch_first=True, bidirectional=True)
    with pytest.raises(fedlab.InputError, match="depends on later tokens"):
        run(model=model, **given("tokens"))
    with pytest.raises(fedlab.InputError, match="Use model=lstm"):
        run(**given("tokens"))


@pytest.mark.parametrize(
    ("keys", "objects", "cause"),
    [
        (["method=fal_zo", "attack.eps=0.1"], {"loss": work.weighted}, "train.loss cannot apply"),
        (["method=fedproto"], {"local_update": work.loop}, "terms of its own"),
        (["method=rfl"], given("labels"), "is for classification, not multilabel"),
        (["engine=ray"], {}, "Put it in a file"),
        (["model=cnn"], {"model": work.one_logit}, "contradicts an object"),
        (["privacy=dp"], {}, "no site's labels may decide"),
    ],
)
def test_what_cannot_go_together_is_refused(keys, objects, cause):
    with pytest.raises(fedlab.InputError, match=cause):
        run(*keys, **given("classes") | objects)


def test_a_method_that_would_ignore_the_users_loss_fails():
    Path("own.py").write_text(
        "from clients.fedavg import FedAvgClient\nfrom strategies.fedavg import FedAvg\n"
        "from fedlab.methods import Method, cross_entropy\n"
        "class Own(FedAvgClient):\n    def loss(self, model, batch):\n"
        "        return batch.mean(cross_entropy(model(batch.x), batch.y))\n"
        "def build():\n    return Method(FedAvg, Own)\n"
    )
    with pytest.raises(fedlab.RunError, match=r"ignores train\.loss"):
        run("method=custom", "method.factory=own.py:build", loss=work.weighted, **given("classes"))


def test_a_loop_that_steps_by_hand_cannot_drop_a_methods_correction():
    def by_hand(model, loader):
        for x, y in loader:
            for weight, slope in zip(
                model.parameters(),
                torch.autograd.grad(F.cross_entropy(model(x), y), list(model.parameters())),
            ):
                weight.data = weight.data - 0.1 * slope

    usual = run(**given("classes")).state_dict()
    assert gap(run(local_update=by_hand, **given("classes")).state_dict(), usual) < 1e-12
    with pytest.raises(fedlab.RunError, match="stepped none"):
        run("method=fedprox", local_update=by_hand, **given("classes"))


@pytest.mark.parametrize("name", ["records", "two_inputs", "binary_masks"])
def test_a_loop_gets_the_batches_that_a_dataloader_would_give(name):
    case, batches, own = CASES[name], [], []

    def train(model, loader):
        batches.extend(loader)
        own.extend(DataLoader(loader.dataset, batch_size=8))
        next(model.parameters()).data.mul_(2)

    run(*case.overrides(), "rounds=1", "workers=1", local_update=train)
    theirs = list(DataLoader(getattr(work, case.data)()[0]["basel"], batch_size=8))
    torch.testing.assert_close([batches[:4], own[:4]], [theirs, theirs], rtol=0, atol=0)


PREDICTED = {
    "one_logit": lambda outputs: (outputs[:, 0] > 0).long(),
    "multilabel": lambda outputs: outputs > 0,
    "several_outputs": lambda outputs: outputs,
    "survival": lambda outputs: outputs[:, 0],
    "segmentation": lambda outputs: outputs.argmax(1),
    "binary_masks": lambda outputs: outputs[:, 0] > 0.5,
    "records": lambda outputs: outputs["logits"].argmax(2),
    "two_inputs": lambda outputs: outputs.argmax(1),
}


@pytest.mark.parametrize("name", PREDICTED)
def test_predictions_are_the_modules_own(name):
    case = CASES[name]
    run(*case.overrides(), "out=first")
    items = getattr(work, case.data)()[1]["zurich"]
    wanted, found = (
        PREDICTED[name](outputs_on(expected(case), items)[0]),
        fedlab.predict("first", items),
    )
    np.testing.assert_allclose(found.values, wanted, atol=1e-8)


def test_masks_are_saved_as_arrays_from_the_command_line():
    run(*CASES["segmentation"].overrides(), "out=first")
    np.save("new.npy", x := np.random.randn(3, 2, 6, 5))
    with pytest.raises(fedlab.InputError, match=r"--out predictions\.npz"):
        fedlab.predict("first", "new.npy").to_csv()
    assert command("predict", "first", "new.npy", "--out", "masks.npz").returncode == 0
    assert np.array_equal(np.load("masks.npz")["prediction"], fedlab.predict("first", x).values)


def test_tables_with_several_labels():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 400))
    columns = {
        "a": a.round(3),
        "b": b.round(3),
        "cost": (900 + 70 * a).round(2),
        "days": (50 * np.exp(-b)).round(2),
    }
    columns |= {
        "died": np.where(rng.random(400) < 0.7, "yes", "no"),
        "tall": (a > 0) * 1,
        "wide": (b > 0) * 1,
    }
    Path("t.csv").write_text(
        "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values())])
    )
    Path("new.csv").write_text("b,a\n0,1\n1,-1\n")

    def trained(*labels, task="auto"):
        ignored = ",".join(columns.keys() - {"a", "b", *labels})
        keys = f"data.label=[{','.join(labels)}]", f"data.ignore=[{ignored}]", f"data.task={task}"
        result = run("data=file", "data.path=t.csv", "model=linear", "clients=2", "rounds=5", *keys)
        return result.metrics, fedlab.predict(result.folder, "new.csv")

    scores, found = trained("cost", "days")
    assert scores["rmse/cost"] < 1 < scores["rmse/days"]
    assert found.values[:, 0] == pytest.approx([970, 830], abs=2)
    assert found.to_csv().startswith("row,prediction(cost),prediction(days)")
    scores, found = trained("days", "died", task="survival")
    assert scores["c_index"] > 0.95
    assert found.values[1] > found.values[0]
    scores, found = trained("tall", "wide")
    assert scores["auroc/wide"] > 0.98
    assert found.values[1].tolist() == [0, 1]


def test_multitask_learning_takes_a_dataset_for_each_task():
    x = torch.randn(4, 40, 6)
    y, keys = x[..., 0] * torch.arange(4)[:, None], ("method=multitask", "model.rank=1")
    arrays = {"x": x.flatten(0, 1), "y": y.flatten(), "client": np.arange(160) // 40}
    from_file = fedlab.run(*keys, "rounds=5", *saved(arrays), quiet=True)
    tasks = {task: work.Items(list(zip(x[task], y[task]))) for task in range(4)}
    ours = fedlab.run(*keys, "rounds=5", data=tasks, quiet=True)
    assert gap(ours.state_dict("2"), from_file.state_dict("2")) == 0
