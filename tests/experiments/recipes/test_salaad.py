import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fedlab
from centralized.salaad import model_bytes
from experiments.recipes.salaad import language, post_hoc
from experiments.recipes.salaad.language import ModelKeys, Text, TextKeys
from experiments.recipes.salaad.stored import load_run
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


@pytest.mark.parametrize("copies", [1, 7])
def test_text_that_repeats_itself_gets_a_warning(copies):
    letters, notes = np.random.default_rng(0).choice(list("abcdefgh"), 14_000 // copies), []
    Path("text.txt").write_text("".join(letters) * copies)
    Text.read(TextKeys(path="text.txt", length=16), ModelKeys(), notes)
    assert any("word for word" in note for note in notes) == (copies > 1)
