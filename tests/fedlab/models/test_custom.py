"""A user's module trains as in a plain loop, or is refused by the cause."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

import fedlab
from fedlab.composing.federated import compose
from fedlab.rounds.federation import Federation
from tests.fedlab.models import quirks
from tests.helpers import assemble, blobs, gap, samples_of, saved, trained
from tests.tables import as_csv

pytestmark = pytest.mark.usefixtures("no_charts")
both_engines = pytest.mark.parametrize("engine", ["engine=local", "engine=messages"])


def quirk(name):
    return ["model=custom", f"model.factory={quirks.__file__}:{name}"]


def plain_round(name, federation, loss=F.cross_entropy):
    """One round of FedAvg in plain PyTorch, on modules that come from the factory itself."""
    sizes, total = federation.setup.sizes["train"], {}
    for client, size in enumerate(sizes):
        module = getattr(quirks, name)((6,), len(federation.setup.classes)).double()
        module.load_state_dict(federation.strategy.model)
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for x, y in zip(*(each.split(16) for each in samples_of(federation, client))):
            optimizer.zero_grad()
            loss(module(x), y).backward()
            optimizer.step()
        for key, value in module.state_dict().items():
            total[key] = total.get(key, 0) + value * size / sizes.sum()
    return total


def assert_trains_as_a_plain_loop(name, engine, classes=3, **options):
    data = saved(blobs([40, 9, 20], classes=classes))
    federation = assemble(*quirk(name), *data, "dtype=float64", "train.shuffle=false", engine)
    for server_round in (1, 2):
        expected = plain_round(name, federation, **options)
        federation.train(server_round)
        assert gap(federation.strategy.model, expected) < 1e-12


@both_engines
@pytest.mark.parametrize(
    "name",
    [
        *("Masked", "MaskedUnderVmap", "MaskedConvolution", "HookReadsItsWeight"),
        *("HookAfterAccumulation", "BackwardHook", "HookInForward", "HookAsAMethod"),
    ],
)
def test_hooks_act_as_in_a_plain_loop(name, engine):
    assert_trains_as_a_plain_loop(name, engine)


@pytest.mark.parametrize(
    "keys",
    [
        "method=scaffold",
        "method=fedprox train.optimizer=adam",
        "method=fal_zo method.directions=3",
        "method=fal_moreau method.solver=accurate method.inner_steps=3",
    ],
)
def test_masked_weights_stay_under_other_methods(keys):
    federation = trained(*quirk("Masked"), *saved(blobs([20, 9])), *keys.split(), rounds=2)
    initial = federation.setup.architectures[0].weights["first.weight"]
    moved = (federation.strategy.model["first.weight"] - initial).abs()
    assert moved[::2].max() < 1e-7 < 1e-4 < moved[1::2].max()


def test_a_hook_that_draws_random_numbers_is_reproducible():
    keys = (*quirk("NoisyHook"), *saved(blobs([20, 9, 33])), "dtype=float64")
    first, second = (
        trained(*keys, rounds=2),
        trained(*keys, "engine=messages", "workers=3", rounds=2),
    )
    assert gap(first.snapshot(), second.snapshot()) < 1e-12


@both_engines
@pytest.mark.parametrize(
    "name",
    [
        *("softmax", "softmax_method", "softmax_by_hand", "softmax_in_evaluation"),
        *("log_softmax", "lone_sigmoid"),
    ],
)
def test_a_model_that_returns_probabilities_trains_and_scores_as_its_logits_would(name, engine):
    keys = (*saved(blobs([40, 9], classes=2)), "dtype=float64", "attack.eps=0.05", engine)
    ours, plain = (trained(*quirk(each), *keys, rounds=3) for each in (name, "Net"))
    assert gap(ours.strategy.model, plain.strategy.model) < 1e-12
    assert ours.evaluate(3)[0] == pytest.approx(plain.evaluate(3)[0], abs=1e-10)


def test_the_zeroth_order_method_takes_probabilities_too():
    keys = (*saved(blobs([20, 9])), "dtype=float64", "method=fal_zo", "method.directions=3")
    ours, plain = (trained(*quirk(each), *keys, rounds=1) for each in ("softmax", "Net"))
    assert gap(ours.strategy.model, plain.strategy.model) < 1e-9


@both_engines
def test_a_sigmoid_for_each_class_is_taken_as_its_share(engine):
    def loss(outputs, y):
        return F.nll_loss((outputs / outputs.sum(1, keepdim=True)).log(), y)

    assert_trains_as_a_plain_loop("sigmoid", engine, loss=loss)


@pytest.mark.parametrize("name", ["relu_end", "tanh_end", "shy_logits"])
def test_logits_that_merely_start_small_stay_logits(name):
    assert_trains_as_a_plain_loop(name, "engine=local")


@pytest.mark.parametrize("name", ["softmax", "lone_sigmoid"])
def test_predict_gives_the_models_own_probabilities(name):
    arrays = blobs([60, 60], classes=2)
    fedlab.run(*quirk(name), *saved(arrays), "rounds=5", "train.lr=1", "out=run")
    np.savez("new.npz", x=arrays["x_test"])
    module = getattr(quirks, name)((6,), 2)
    module.load_state_dict(load_file("run/model.safetensors"))
    own = module(torch.tensor(arrays["x_test"]).float()).detach().reshape(60, -1)[:, -1]
    assert own.max() > 0.9
    assert fedlab.predict("run", "new.npz").probabilities[:, 1] == pytest.approx(own, abs=1e-5)


@pytest.mark.parametrize("name", ["sigmoid", "relu_end"])
def test_a_model_that_cannot_reach_a_standardised_label_is_refused(name):
    rows = [[a, b, 100 + a + b] for a, b in np.random.default_rng(0).random((60, 2))]
    Path("t.csv").write_text(as_csv(rows, ["a", "b", "price"]))
    table = ("data=file", "data.path=t.csv", "data.label=price")
    with pytest.raises(fedlab.InputError, match="never returns a negative number"):
        assemble(*quirk(name), *table)
    assert not assemble(*quirk("Net"), *table).setup.classes


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("loss_in_training", r"It returned \(\) in training"),
        ("labels_in_evaluation", "a tensor of torch.int64"),
        ("TimeFirst", r"mixes samples.*lstm \(LSTM\) probably needs batch_first=True"),
        ("TokensTimeFirst", "mixes samples.*batch_first"),
        ("AttendsAcrossSamples", "mixes samples.*batch_first"),
        ("BatchStatistics", "mixes samples.*track_running_stats"),
        *(
            (name, "mixes samples")
            for name in ("softmax_across_samples", "centred", "scaled", "misreshaped", "positioned")
        ),
        ("Stateful", "the samples before it"),
        ("HookInAClosure", "a method of the module"),
        ("BrokenHook", "A gradient hook of the model quirks.py:BrokenHook raised RuntimeError"),
        ("complex_weights", "complex weights"),
    ],
)
def test_a_faulty_model_is_refused_by_its_cause(name, message):
    with pytest.raises(fedlab.InputError, match=message):
        assemble(*quirk(name), *saved(blobs([20], classes=2)))


@pytest.mark.parametrize("name", ["TimeFirstAndTransposed", "always_dropping"])
def test_a_model_that_only_looks_as_if_it_mixed_samples_runs(name):
    assert "failed_clients" not in assemble(*quirk(name), *saved(blobs([20]))).train(1)


def test_a_stored_run_keeps_its_model_as_it_was():
    def old(name):
        config = compose([*quirk(name), *saved(blobs([20]))])
        return Federation.assemble(config.model_copy(update={"protocol": 1})).setup.architectures[0]

    assert old("softmax").probabilities == (False, False)
    assert old("Masked").gradient_hooks is None
    assert old("TimeFirst").trainable


@pytest.mark.parametrize(
    ("name", "dtype", "said"),
    [
        ("half", "float32", "in float16. They are converted to float32"),
        ("bfloat", "float64", "in bfloat16. They are converted to float64"),
        ("double", "float32", "in float64. They are converted to float32"),
        ("double", "float64", None),
        ("Net", "float64", None),
    ],
)
def test_a_change_of_precision_is_said(name, dtype, said):
    notes = assemble(*quirk(name), *saved(blobs([20])), f"dtype={dtype}").notes
    assert [said in note for note in notes] == ([True] if said else [])
