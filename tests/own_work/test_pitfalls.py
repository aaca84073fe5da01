"""Honest mistakes that would give a flattering or a wrong number."""

from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from sklearn import metrics as sk
from torch import nn
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, Subset, default_collate

import fedlab
from tests.helpers import assemble, gap
from tests.own_work import work
from tests.own_work.reference import fedavg, given, outputs_on, run, sgd_on


class Flipped:
    """Its transform cannot be taken out."""

    def __init__(self, items):
        self.x, self.y = default_collate(items)

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return self.x[index].flip(-1) if torch.rand(()) < 0.5 else self.x[index], self.y[index]


class Shifted(Flipped):
    """It leaves one item in 162 as it is, as CIFAR's usual crop and flip do."""

    def __getitem__(self, index):
        return self.x[index] + 5 * torch.randint(162, ()), self.y[index]


class Transformed(work.Items):
    def __init__(self, items, transform=None):
        self.items, self.transform = items, transform

    def __getitem__(self, index):
        x, y = self.items[index]
        return self.transform(x) if self.transform else x, y


class Flagged(Transformed):
    def __getitem__(self, index):
        x, y = self.items[index]
        return jitter(x) if self.transform else x, y


class Scaled(Flipped):
    def __init__(self, items, spread):
        super().__init__(items)
        self.spread = spread

    def __getitem__(self, index):
        return self.x[index] + self.spread * torch.randn(1, 4, 4), self.y[index]


class OwnNoise:
    def __init__(self):
        self.rng = torch.Generator().manual_seed(0)

    def __call__(self, x):
        return x + 5 * torch.randn(x.shape, generator=self.rng)


def jitter(x):
    return x + 5 * torch.randn_like(x)


def double(x):
    return 2 * x


def scored_and_notes(data, test):
    summary = run("clients=2", "rounds=1", data=data, test=test).summary
    return sum(each["test"] for each in summary["clients"]), " ".join(summary["notes"])


def pictures(count):
    x = torch.randn(count, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    return [(each, k % 2) for k, each in enumerate(x)]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (Flipped, list),
        (Shifted, list),
        (lambda items: Transformed(items, OwnNoise()), list),
        (lambda items: Scaled(items, 5.0), lambda items: Scaled(items, 0.0)),
        (lambda items: Transformed(items, jitter), list),
        (lambda items: Transformed(items, jitter), lambda items: Transformed(items, double)),
        (lambda items: Flagged(items, True), lambda items: Flagged(items, False)),
        (
            lambda items: Subset(Transformed(items, jitter), range(70)),
            lambda items: Subset(Transformed(items, double), range(len(items))),
        ),
        (
            lambda items: ConcatDataset([Transformed(items[k::2], jitter) for k in (0, 1)]),
            lambda items: Transformed(items, double),
        ),
    ],
)
def test_a_random_transform_does_not_hide_test_samples_that_are_trained_on(train, test):
    items = pictures(90)
    assert scored_and_notes(train(items[:70]), test(items[40:]))[0] == 20


def test_a_sample_and_its_augmented_twin_stay_on_one_side():
    items = pictures(60)
    twice = ConcatDataset([Transformed(items), Transformed(items, jitter)])
    assert "has 60 samples equal or almost equal" in scored_and_notes(twice, None)[1]


def test_a_generator_that_cannot_be_taken_out_costs_no_test_sample():
    class Unseeded(Flipped):
        def __getitem__(self, index):
            return noise(self.x[index]), self.y[index]

    items, noise = pictures(90), OwnNoise()
    for test in (items[70:], Unseeded(items[70:])):
        assert scored_and_notes(Unseeded(items[:70]), test)[0] == 20


def test_consecutive_visits_stay_together_though_nothing_names_the_patient():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 40)).repeat(5, 0) + 0.35 * rng.normal(size=(500, 40))
    np.savez("visits.npz", x=x, y=rng.integers(2, size=100).repeat(5))
    splits = assemble("data=file", "data.path=visits.npz", "dtype=float64").data.splits
    rows = (torch.cdist(splits[name].x, torch.tensor(x)).argmin(1) for name in ("train", "test"))
    assert not np.intersect1d(*(each // 5 for each in rows)).size


def test_the_value_of_a_column_that_one_row_fills_is_not_stored():
    rows = "".join(f"{np.sin(k):.4f},{'731.4159' * (k < 3)},{k % 2}\n" for k in range(60))
    Path("t.csv").write_text("a,rare,y\n" + rows)
    folder = run("data=file", "data.path=t.csv", "data.label=y", "clients=2").folder
    assert "731.4" not in (folder / "inputs.json").read_text()


def test_a_test_set_without_copies_stays_whole_beside_a_random_transform():
    class Sided(work.Items):  # its flag also chooses the samples
        def __init__(self, is_train):
            self.items, self.is_train = items[:40], is_train

        def __getitem__(self, index):
            x, y = items[index if self.is_train else 41 + index]
            return jitter(x) if self.is_train else x, y

    items = pictures(90)
    count, notes = scored_and_notes(Transformed(items[:70], jitter), items[70:])
    assert (count, "transform" in notes) == (20, False)
    assert scored_and_notes(Sided(True), Sided(False))[0] == 40


@pytest.mark.parametrize(
    ("key", "what"),
    [
        ("seed=1", "test samples"),
        ("data.validation=0.2", "validation samples"),
        ("eval.unseen_clients=0.3", "unseen clients"),
    ],
)
def test_a_start_from_weights_that_saw_the_held_out_samples_is_refused(key, what):
    data, module = given("classes")["data"], work.dense(None, 3)
    module.load_state_dict(run("out=first", model=module, data=data).state_dict())
    with pytest.raises(fedlab.InputError, match=f"trained on some of this run's {what}"):
        run(key, model=module, data=data)
    with pytest.raises(fedlab.InputError, match=f"trained on some of this run's {what}"):
        run(key, "model.weights=first", model=work.dense, data=data)
    assert run(model=module, data=data).summary["status"] == "completed"


def test_a_loop_that_trains_another_module_fails():
    module = work.dense(None, 3).double()
    with pytest.raises(fedlab.RunError, match="changed no weight"):
        run(
            model=module,
            local_update=lambda _, loader: work.sgd_loop(module, loader),
            **given("classes"),
        )


def test_of_two_outputs_that_fit_the_user_chooses():
    class TwoHeads(work.WithFeatures):
        def forward(self, x):
            features, logits = super().forward(x)
            return features[:, :3], logits

    module, data = TwoHeads().double(), given("classes")
    with pytest.raises(fedlab.InputError, match=r"Name it, as in model\.output=1"):
        run(model=module, **data)
    result = run("model.output=1", model=module, **data)
    module.load_state_dict(result.state_dict())
    outputs, y = outputs_on(module, *data["test"].values())
    assert result.metrics["loss"] == pytest.approx(float(F.cross_entropy(outputs[1], y)))


def test_a_column_named_censored_is_not_taken_for_the_event():
    rng = np.random.default_rng(0)
    rows = zip(
        rng.normal(size=80).round(3), rng.uniform(1, 900, 80).round(1), rng.integers(2, size=80)
    )
    Path("t.csv").write_text(
        "x,days,censored,died\n" + "".join(f"{x},{t},{c},{1 - c}\n" for x, t, c in rows)
    )
    keys = "data=file", "data.path=t.csv", "data.task=survival", "clients=2"
    censored = *keys, "data.label=[days,censored]", "data.ignore=[died]"
    with pytest.raises(fedlab.InputError, match=r"data\.event=0 or data\.event=1"):
        assemble(*censored)
    died = run(*keys, "data.label=[days,died]", "data.ignore=[censored]")
    assert run(*censored, "data.event=0").metrics == died.metrics


def test_padding_is_asked_about():
    text = torch.randint(1, 9, (60, 13)) * (torch.arange(13) < torch.randint(3, 9, (60, 1)))
    data, keys = (text[:, :-1], text[:, 1:]), ("model=lstm", "model.width=4", "clients=2")
    with pytest.raises(fedlab.InputError, match=r"If that is padding, set data\.ignore_label=0"):
        run(*keys, data=data)
    assert run(*keys, "data.ignore_label=0", data=data).metrics["baseline_perplexity"] > 7
    assert run(*keys, "data.ignore_label=null", data=data).metrics["baseline_perplexity"] < 7


def test_one_hot_masks_are_classes_and_their_background_is_no_part_of_dice():
    x, module = torch.randn(40, 2, 6, 5), work.convolutions(None, 3)
    masks = (x[:, 0] > 0).long() + (x[:, 1] > 1).long()
    by_index = run("clients=2", model=module, data=(x, masks))
    hot = F.one_hot(masks).movedim(-1, 1).float()
    for loss in (None, nn.CrossEntropyLoss()):
        result = run("clients=2", model=module, data=(x, hot), loss=loss)
        assert result.metrics["dice"] == by_index.metrics["dice"]
        assert gap(result.state_dict(), by_index.state_dict()) < 1e-12


def test_labels_that_are_unknown_count_in_no_loss_or_score():
    data, module = given("labels"), work.dense(None, 3).double()
    for own in (*data["data"].values(), *data["test"].values()):
        own.items = [(x, y.masked_fill(torch.rand(3) < 0.3, -1)) for x, y in own.items]

    def masked(outputs, y):
        return F.binary_cross_entropy_with_logits(outputs[y >= 0], y[y >= 0])

    with pytest.raises(fedlab.InputError, match=r"some of them negative\. Say which task"):
        run(model=module, **data)
    result = run("data.ignore_label=-1", model=module, **data)
    trained = fedavg(module, data["data"], sgd_on(masked))
    assert gap(result.state_dict(), trained.state_dict()) < 1e-8
    outputs, y = outputs_on(trained, *data["test"].values())
    columns = [(truth[truth >= 0], said[truth >= 0]) for truth, said in zip(y.T, outputs.T)]
    assert result.metrics["loss"] == pytest.approx(float(masked(outputs, y)))
    assert result.metrics["auroc"] == pytest.approx(
        np.mean([sk.roc_auc_score(*each) for each in columns])
    )
    assert result.metrics["macro_f1"] == pytest.approx(
        np.mean([sk.f1_score(t, s > 0) for t, s in columns])
    )


X, Y = torch.linspace(-1, 1, 300).view(60, 5).sin(), torch.arange(60.0).cos()


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ({"metrics": {"l1": lambda o, y: (o - y).abs().mean()}}, "every output with every target"),
        (
            {"metrics": {"right": lambda o, y: ((o > 0) == (y > 0)).double().mean()}},
            "every output with",
        ),
        ({"metrics": {"r": sk.r2_score}}, "takes y_true first"),
        ({"loss": nn.MSELoss}, r"Pass MSELoss\(\)"),
        ({"data": (X, (Y[:, None] > 0).float()), "loss": F.mse_loss}, r"Set data\.task=regression"),
        (
            {"data": (X, Y[:, None].abs()), "loss": nn.BCEWithLogitsLoss()},
            "may be: custom, regression",
        ),
        ({"data": (X, Y, torch.arange(60) % 2)}, "last entry is its target"),
        ({"data": (work.Items([1]), work.Items([2]))}, "a test set as test="),
    ],
)
def test_what_is_refused(objects, cause):
    with pytest.raises(fedlab.InputError, match=cause):
        run(**{"model": nn.Linear(5, 1), "data": (X, Y)} | objects)


def test_a_data_frame_and_a_series_are_arrays():
    frames = pandas.DataFrame(X.numpy()), pandas.Series(Y.numpy())
    assert run(data={"a": frames}).metrics == run(data={"a": (X, Y)}).metrics


def test_a_field_that_the_model_does_not_take_reaches_the_loop():
    def train(model, loader):
        for batch in loader:
            model.bias.data += batch["weight"].sum()

    items = [{"input": x, "weight": 1.0, "label": y} for x, y in zip(X, Y)]
    module = nn.Linear(5, 1)
    result = run(
        "rounds=1", model=module, data={"a": items[:40]}, test=items[40:], local_update=train
    )
    assert result.state_dict()["bias"] == pytest.approx(module.bias.item() + 40)


def test_a_survival_curve_has_no_step_for_a_single_patient(monkeypatch, no_drawing):
    drawn = []
    monkeypatch.setattr("fedlab.report.drawing._lines", lambda picture: drawn.append(picture) or "")
    x, times = torch.randn(160, 5), torch.stack([100 * torch.rand(160), torch.arange(160) > 0], 1)
    for count in (8, 60):
        run("data.task=survival", data=(x[:100], times[:100]), test=(x[-count:], times[-count:]))
    (picture,) = drawn
    for _, surviving in picture.lines.values():
        assert (-np.diff(surviving) * 30).min() > 4.99


class Counting(nn.Linear):
    def __init__(self, holds_a_list):
        super().__init__(5, 3)
        self.calls, self.table = 0, {}
        self.inner = [[]] if holds_a_list else None


@pytest.mark.parametrize("holds_a_list", [False, True])
def test_nothing_that_a_loop_leaves_on_its_module_reaches_another_client(holds_a_list):
    found = []

    def loop(model, loader):
        layer = model[0]
        found.append((layer.calls, len(layer.table), len(layer._forward_hooks), repr(layer.inner)))
        layer.calls, layer.table["key"] = 1, 1
        layer.register_forward_hook(lambda *_: None)
        if holds_a_list:
            layer.inner[0].append(1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        # Changing a later batch in place must not spoil the gradient of an earlier one.
        sum(F.cross_entropy(model(x.mul_(2)), y) for x, y in loader).backward()
        optimizer.step()

    data = torch.randn(90, 5, generator=torch.Generator().manual_seed(0)), torch.arange(90) % 3
    run("clients=3", model=nn.Sequential(Counting(holds_a_list)), data=data, local_update=loop)
    assert found == [(0, 0, 0, "[[]]" if holds_a_list else "None")] * 6
