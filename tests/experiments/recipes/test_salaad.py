import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import fedlab
from centralized.salaad import model_bytes
from experiments.recipes.salaad import language, post_hoc
from experiments.recipes.salaad.arms import Options
from experiments.recipes.salaad.language import ModelKeys, Text, TextKeys
from experiments.recipes.salaad.splits import split_tokens
from experiments.recipes.salaad.stored import load_run
from experiments.recipes.salaad.tuning import Tuning
from tests.helpers import RECIPES, tiny_language_model

pytestmark = pytest.mark.usefixtures("no_drawing")
KEYS = (*RECIPES["salaad"], "data.path=text.txt", "workers=1")


@pytest.fixture(autouse=True)
def text():
    words = np.random.default_rng(0).choice(["abc", "fed", "WXYZ"], 1000)
    Path("text.txt").write_text(" ".join(words))


def test_the_reported_loss_and_bytes_are_those_of_the_saved_model():
    result, keys = fedlab.run(*KEYS), ModelKeys(width=16, layers=1)
    text = Text.read(TextKeys(path="text.txt", length=8), keys, [])
    model, alphabet = load_run(result.folder)
    assert bytes(alphabet) == b" WXYZabcdef"
    assert result.metrics["bytes"] == model_bytes(model)
    loss = -model(text.held_out["test"]).mean().item()
    assert result.metrics["loss"] == pytest.approx(loss, rel=1e-5)
    assert loss < math.log(11) - 0.3
    assert [row[0] for row in result.summary["tables"][0]["rows"]][1:] == list(post_hoc.POST_HOC)


def test_a_hugging_face_folder_is_fine_tuned_and_cut():
    tiny_language_model("base", "gpt2")
    result = fedlab.run(*KEYS, "model.source=base", "method.baselines=false")
    assert result.metrics["loss"] < math.log(16) - 0.3
    assert len(result.summary["tables"][-1]["rows"]) == 4
    assert model_bytes(load_run(result.folder)[0]) == result.metrics["bytes"]


def test_no_held_out_token_is_trained_on(monkeypatch):
    tokenizer = type("Counting", (), {"encode": lambda *_, **__: range(4000)})()
    monkeypatch.setattr(language, "from_hub", lambda *_: tokenizer)
    text = Text.read(TextKeys(path="text.txt", length=8), ModelKeys(source="any"), [])
    tokens = torch.cat([text.train, *(x.flatten() for x in text.held_out.values())])
    assert len(tokens.unique()) == len(tokens) == 3200 + 2 * 20 * 16


@pytest.mark.parametrize("cut", post_hoc.POST_HOC.values())
def test_each_baseline_fills_its_budget_and_recovers_a_matrix_of_its_own_kind(cut):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(60, 60), nn.Linear(60, 2))
    sparse = 9 * torch.randn(60, 60).sign() * (torch.rand(60, 60) < 0.02)
    low_rank = torch.randn(60, 2) @ torch.randn(2, 60) * (cut is post_hoc.decomposed)
    model[0].weight.data = sparse + low_rank
    found = [each for _, each in cut(model, None, 3300)]
    assert all(model_bytes(each) <= 3300 for each in found)
    assert min((each[0].weight - model[0].weight).norm() for each in found) < 0.01 * sparse.norm()
    model[0].weight.data = torch.randn(60, 60)
    assert all(3290 <= model_bytes(each) <= 3300 for _, each in cut(model, None, 3300))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("data.length=64", "It takes 200 times"),
        ("model.width=10", "multiple of 4"),
        ("method.budgets=0.001", "leaves no room"),
        ("method.modules=[nothing]", "none of the linear layers"),
        ("method.steps=3", "admm_every"),
    ],
)
def test_bad_input_is_named(key, message):
    chosen = dict(each.split("=") for each in (*KEYS, key))
    with pytest.raises(fedlab.InputError, match=message):
        fedlab.run(*map("=".join, chosen.items()))


def runs_in(tokens):
    return {tuple(tokens[at : at + 32]) for at in range(len(tokens) - 31)}


@pytest.mark.parametrize("length", [4, 16, 48])
@pytest.mark.parametrize("copies", [2, 4, 7])
def test_no_held_out_sequence_lies_in_a_passage_that_is_trained_on(length, copies):
    rng, notes = np.random.default_rng(copies), []
    passage, refrain = np.arange(5003), np.arange(6000, 6040)  # no other token comes twice
    verses = [x for part in np.split(np.arange(7000, 9000), 20) for x in (part, refrain)]
    pieces = [x for n in range(copies) for x in (passage, 10_000 + 99 * n + rng.permutation(n + 1))]
    train, held_out = split_tokens(np.concatenate([*pieces, *verses]), length, notes)
    trained = {token for run in runs_in(train.tolist()) for token in run}
    for sequences in held_out.values():
        assert sequences.numel() > 200
        # Only the stub of a passage, shorter than a run, can be left at the end of a block.
        assert np.isin(sequences, list(trained)).mean() < 0.1
    assert "repeat an earlier passage" in notes[0]


def test_a_text_without_repeats_keeps_its_split():
    tokens, notes = np.random.default_rng(0).integers(50, size=9000), []
    (train, held_out), (before, held_before) = (
        split_tokens(tokens, 16, notes, drop_repeats) for drop_repeats in (True, False)
    )
    assert train.equal(before)
    assert all(held_out[split].equal(held_before[split]) for split in held_out)
    assert not notes


def test_a_text_of_one_line_is_refused():
    Path("text.txt").write_text("All work and no play makes Jack a dull boy. " * 200)
    with pytest.raises(fedlab.InputError, match="repeats itself so much"):
        fedlab.run(*KEYS)


def test_a_text_in_another_encoding():
    Path("text.txt").write_bytes(
        Path("text.txt").read_text().replace("a", "\u0436").encode("cp1251")
    )
    text = Text.read(TextKeys(path="text.txt", length=8, encoding="cp1251"), ModelKeys(), [])
    assert {*"\u0436".encode()} < {*text.alphabet}


def test_the_saved_model_is_as_good_as_the_trained_weights():
    keys = (
        "method.baselines=false",
        "method.rho=1e-9",
        "method.rank_gain=50",
        "method.admm_every=2",
    )
    result = fedlab.run(*KEYS, *keys, "method.density_gain=5")
    whole, trained = result.summary["tables"][1]["rows"]
    assert whole[-1] == "refitted"
    assert float(whole[2]) < float(trained[2]) + 0.07


class Bowl:
    """A trainer that is best at a rate of 0.04 and a rho of 9, and its baseline at 0.00125."""

    def __init__(self, protocol):
        self.protocol, self.options = protocol, Options(rho=(1, 3))

    def salaad(self, rate, rho, budgets):
        point = {"validation": abs(math.log(rate / 0.04)) + abs(math.log(rho / 9))}
        return (
            {"dense": point, "cuts": [point]}
            if rate < 0.05
            else {"dense": {"validation": math.inf}}
        )

    def dense(self, rate, budgets):
        return {"dense": {"validation": abs(math.log(rate / 0.00125)), "setting": rate}}


@pytest.mark.parametrize(("protocol", "best"), [(2, (0.04, 9, 0.00125)), (1, (0.01, 3, 0.005))])
def test_each_arms_search_widens_to_its_own_best(protocol, best):
    work = SimpleNamespace(parts=lambda _, jobs, tell: {key: job() for key, job in jobs.items()})
    tuning = Tuning(work, Bowl(protocol), (0.005, 0.01), [1])
    assert (*tuning.ours()[1:], tuning.baseline(("dense",))["setting"]) == pytest.approx(best)
