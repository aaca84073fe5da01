import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import fedlab
from centralized.modular_experts import ExpertMixture
from centralized.modular_experts.gate import TRAINED, log_gate
from experiments.claims.planted_text import as_text
from fedlab.composing.federated import compose
from fedlab.rounds.federation import Federation
from tests.helpers import (
    OTHER_METHODS,
    assemble,
    cases,
    gap,
    samples_of,
    tiny_language_model,
    trained,
)

SMALL = (*OTHER_METHODS["modular_experts"], "dtype=float64")


def folder_of_text():
    rng = np.random.default_rng(0)
    Path("text").mkdir()
    for name, letters in (("<b>lower", "abcd "), ("upper", "WXYZ ")):
        Path("text", f"{name}.txt").write_text("".join(rng.choice(list(letters), 4000)))
    return ["data=text", "data.path=text"]


@pytest.mark.parametrize("adversary", ["excess", "nll"])
def test_rounds_follow_the_written_primal_dual(adversary):
    keys = ("method.batch_size=999", "method.mass_batch=999", "method.penalty=2")
    federation = trained(*SMALL, *keys, f"method.adversary={adversary}", rounds=1)
    server = federation.strategy
    scores = [server.mixture().scores(samples_of(federation, k, "gate")[0]) for k in range(3)]
    gate = {name: w.clone().requires_grad_(name in TRAINED) for name, w in server.model.items()}
    optimizer = torch.optim.Adam([gate[name] for name in TRAINED], lr=0.01)
    iterates = []
    weights, mu, pool = torch.ones(3).double() / 3, 1.0, server.state["pool"]

    def density(s):
        return (log_gate(gate, s).exp() * s.exp()).sum(1)

    for server_round in range(2, 7):
        losses = torch.stack([-density(s).log().mean() for s in scores])
        own = torch.stack([-s[:, k].mean() for k, s in enumerate(scores)])
        advantages = losses.detach() - own * (adversary == "excess")
        weights = F.normalize(weights * (0.05 * advantages).exp(), 1, 0)
        mass = (density(pool) / pool.exp().mean(1)).mean()
        mu += 0.05 * (mass.item() - 1)
        optimizer.zero_grad()
        (weights @ losses + mu * (mass - 1) + (mass - 1) ** 2).backward()
        optimizer.step()
        iterates.append({name: w.detach().clone() for name, w in gate.items()})
        metrics = federation.train(server_round)
    shares = F.normalize(
        torch.tensor([t * (t + 1) * (t + 2.0) for t in range(1, 6)]).double(), 1, 0
    )
    mean = {name: sum(s * each[name] for s, each in zip(shares, iterates)) for name in gate}
    assert gap(server.iterate, iterates[-1]) < 1e-7
    assert gap(server.model, mean) < 1e-7
    assert [metrics[f"lambda/{n}"] for n in federation.setup.clients] == pytest.approx(
        weights.tolist()
    )


def test_an_inflated_mass_does_not_flatter_the_loss():
    rng = np.random.default_rng(0)
    data = as_text(
        {
            s: [rng.integers(4, size=(200, 1)) + 4 * k for k in (0, 1)]
            for s in ("train", "gate", "test")
        }
    )
    keys = [
        "method=modular_experts",
        "method.multiplier_lr=0",
        "method.penalty=0",
        "method.gate_lr=0.1",
    ]
    federation = Federation.assemble(compose([*keys, "model.smoothing=0.01"]), data=data)
    federation.strategy.state["mu"].zero_()
    for server_round in range(1, 40):
        federation.train(server_round)
    metrics, losses = federation.evaluate(39)
    assert metrics["mass"] == pytest.approx(2, abs=0.02)
    assert losses == pytest.approx([math.log(8)] * 2, abs=0.03)  # log 4 without the division


def test_the_experts_travel_once_and_are_counted():
    federation = assemble(*SMALL)
    first, second, third, fourth = (federation.train(r) for r in (1, 2, 3, 4))
    names = 2 * 3 * 2 * len("expert/0/")
    assert first["bytes_down"] == 0
    assert second["bytes_down"] - third["bytes_down"] == 2 * first["bytes_up"] + names
    assert third["bytes_up"] == fourth["bytes_up"] < first["bytes_up"]


@pytest.mark.parametrize("model", [[], ["model=transformer", "model.width=16", "train.lr=0.02"]])
def test_a_users_folder_gives_a_mixture_that_loads_scores_and_writes(model):
    keys = (*SMALL, *folder_of_text(), "data.max_sequences=null", *model)
    result = fedlab.run(*keys, "rounds=20", "report.samples=true", "out=run")
    assert result.metrics["worst_loss"] < math.log(10) - 0.2  # below either alphabet pooled
    domains = json.loads(Path("run/domains.json").read_text())["domains"]
    assert domains["upper"]["loss"] == pytest.approx(result.metrics["loss/upper"])
    assert 0 < domains["upper"]["uniform"] - domains["upper"]["own"] < math.log(2) / 12 + 1e-12

    mixture, test = ExpertMixture("run"), samples_of(assemble(*keys), 1, "test")[0]
    assert mixture.loss(bytes(test.flatten().tolist()).decode()) == pytest.approx(
        domains["upper"]["loss"]
    )
    continued = mixture.generate("WXY", count=20)
    assert continued == mixture.generate("WXY", count=20) != mixture.generate("WXY", 20, seed=1)
    assert all(text.startswith("WXY") for text in continued)
    assert sum(c in "WXYZ " for text in continued for c in text) > 0.9 * 20 * 12
    for drawn in (mixture.sample(30), mixture.sample(30, candidates=4)):
        assert {text.isupper() for text in drawn} == {True, False}
    with pytest.raises(fedlab.InputError, match="sequences end at 12"):
        mixture.generate("W" * 12)

    page = Path("run/report.html").read_text()
    assert all(
        words in page for words in ("adversary", "Total mass", "Loss by domain", "Resampling")
    )
    assert "<b>lower" not in page


@pytest.mark.parametrize("architecture", cases(["gpt2", "llama"], "gpt2"))
def test_clients_fine_tune_a_hugging_face_model(architecture):
    tiny_language_model("base", architecture)
    keys = (
        *SMALL,
        *folder_of_text(),
        "model=pretrained",
        "model.source=base",
        "rounds=3",
        "dtype=float32",
        # An adapter cannot enlarge the tiny logits of this random Llama.
        *["model.lora=null"] * (architecture == "llama"),
    )
    result = fedlab.run(*keys, "train.lr=0.03", "train.epochs=3", "out=run")
    assert result.metrics["worst_loss"] < math.log(10) - 0.2
    assert fedlab.run(*keys, "train.lr=0.03", "train.epochs=3").metrics == result.metrics
    assert len(ExpertMixture("run").generate("WX")[0]) >= 12

    expert, cache = trained(*keys, rounds=1).strategy.mixture().experts[0], None
    x = torch.tensor([[3, 1, 9, 4], [5, 5, 2, 7]])
    for t in range(4):
        scores, cache = expert.next_token(x[:, :t], cache)
        assert torch.allclose(scores.exp().sum(1), torch.ones(2))
        assert torch.allclose(scores[range(2), x[:, t]], expert.token_scores(x)[:, t], atol=1e-5)


def test_each_client_may_bring_its_own_model_if_they_share_a_vocabulary():
    tiny_language_model("one", "gpt2")
    tiny_language_model("two", "gpt_neox")
    tiny_language_model("other", "gpt2", letters="dcbaWXYZ ")
    keys = (*SMALL, *folder_of_text(), "model=pretrained", "model.fine_tune=false", "rounds=3")
    result = fedlab.run(*keys, "model.source=one,two")
    assert [each["name"] for each in result.summary["architectures"]] == ["one", "two"]
    Path("empty").mkdir()
    for source, message in (
        (["model.source=one,other"], "one vocabulary"),
        (["model.source=one,two,one"], "one for each of 2 clients"),
        (["model.source=empty"], "Cannot load"),
        (["model.source=one", "data.length=17"], "reads at most 16"),
    ):
        with pytest.raises(fedlab.InputError, match=message):
            fedlab.run(*keys, *source)


def test_a_schedule_over_rounds_does_not_pass_for_one_over_an_experts_steps():
    keys = OTHER_METHODS["neural_experts"]
    with pytest.raises(fedlab.InputError, match="experts train in round 1 alone"):
        assemble(*keys, "train.warmup=2")
    notes = assemble(*keys, "train.schedule=cosine").notes
    assert "train.schedule has no effect: experts train in round 1 alone." in notes
