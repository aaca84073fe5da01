import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.nn import functional as F

import fedlab
from centralized.rfl.rules import Rules
from strategies.rfl import select_rules
from strategies.rfl_export import rule_text
from tests.helpers import assemble, custom, gap, module_of, samples_of, trained

RFL = ("method=rfl", "partition=classes", "data.max_train=400", "dtype=float64")


def client_states(federation):
    return {k: v for k, v in federation.snapshot().items() if k.startswith("clients/")}


def features_of(module, x):
    return module[:-2](x).detach()


def holds(text, predicates):
    """A Boolean evaluator that knows only the exported text."""
    words = text.split(" OR " if " OR " in text else " AND ")
    values = [predicates[:, int(w.split("p")[1])] != w.startswith("NOT ") for w in words]
    return np.any(values, 0) if " OR " in text else np.all(values, 0)


def class_scores(z, gamma, beta, texts_by_class):
    """S_c by the written equations, from the rules' text."""
    s = torch.sigmoid((F.layer_norm(z, (64,)) * gamma + beta) / 0.5)

    def log_truth(text):
        found = re.findall(r"(NOT )?p(\d+)", text)
        u = torch.stack([1 - s[:, int(j)] if negated else s[:, int(j)] for negated, j in found])
        u = u.clamp(1e-4, 1 - 1e-4)
        return (1 - (1 - u).prod(0) + 1e-6).log() if " OR " in text else u.log().sum(0)

    return torch.stack([sum(map(log_truth, texts)) / len(texts) for texts in texts_by_class], 1)


@pytest.mark.parametrize("fraction", [1, 0.2])
def test_the_saved_models_and_rules_give_the_logged_scores(fraction):
    summary = fedlab.run(*RFL, "rounds=6", f"fraction={fraction}", "out=run").summary
    federation = assemble(*RFL)
    exported, votes_mattered = json.loads(Path("run/rules.json").read_text()), False
    for client, record in enumerate(summary["clients"]):
        weights = load_file(f"run/personal/client-{client}.safetensors")
        module = module_of(federation, weights, client % 4)
        own = torch.tensor([int(name) for name in exported["sent"][record["name"]]])
        x, y = samples_of(federation, client, "test")
        if not len(own):
            assert record["accuracy"] == float((module(x).argmax(1) == y).double().mean())
            continue
        assert own.tolist() == samples_of(federation, client)[1].unique().tolist()
        gamma, beta = (
            torch.tensor(exported["calibration"][client % 4][k], dtype=x.dtype)
            for k in ("gamma", "beta")
        )
        texts = [
            [r["rule"] for r in exported["rules"] if r["class"] == str(c)] for c in own.tolist()
        ]
        scores = class_scores(features_of(module, x), gamma, beta, texts)
        votes = (scores.amin(1, True) - 1).repeat(1, 10).index_copy(1, own, scores)
        predicted = (module(x) + 3 * votes).argmax(1)
        assert record["accuracy"] == float((predicted == y).double().mean())
        votes_mattered |= bool((predicted != module(x).argmax(1)).any())
    assert votes_mattered
    assert all(exported["sent"].values()) == (fraction == 1)


def test_the_default_mix_has_four_architectures_dense_and_convolutional():
    modules = [each.module for each in assemble("method=rfl").setup.architectures]
    assert len({repr(module) for module in modules}) == 4
    assert ["Conv2d" in repr(module) for module in modules] == [False, True, False, True]


def test_weight_zero_is_local_training_to_the_bit_and_weight_one_is_not():
    local = client_states(trained(*RFL, "method=local", rounds=3))
    assert gap(client_states(trained(*RFL, "method.weight=0", rounds=3)), local) == 0
    assert gap(client_states(trained(*RFL, rounds=3)), local) > 1e-3
    assert gap(*(client_states(trained(*RFL, m, rounds=1)) for m in (RFL[0], "method=local"))) == 0


def test_a_step_follows_the_written_loss():
    federation = trained(*RFL, "train.batch_size=null", "method.weight=0.7", rounds=3)
    strategy, client = federation.strategy, 5
    module = module_of(federation, dict(federation.personal_models())[client], client % 4)
    x, y = samples_of(federation, client)
    gamma, beta = strategy.network.parts()[0][client % 4].clone()
    rules, selected = strategy.network.rules(), strategy.state["selected"]

    own = y.unique().tolist()
    texts = [[rule_text(rules, r) for r in selected[label].nonzero()[:, 0]] for label in own]
    scores = class_scores(module[:-2](x), gamma, beta, texts)
    positions = torch.tensor([own.index(label) for label in y.tolist()])
    rule_loss = F.cross_entropy(scores, positions) - 0.3 * scores[range(len(y)), positions].mean()
    (F.cross_entropy(module(x), y) + 0.7 * rule_loss).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()

    federation.train(4)
    # The text of a lone literal does not say that it was an OR, with its 1e-6.
    assert gap(dict(federation.personal_models())[client], module.state_dict()) < 1e-5
    prototypes = strategy.state["prototypes"][strategy.state["senders"].tolist().index(client)]
    for label in own:
        assert torch.allclose(
            prototypes[label], features_of(module, x[y == label]).mean(0), atol=1e-5
        )


def test_a_client_is_touched_only_by_its_own_classes_rules():
    def after_swapping_rules_of(label):
        federation = trained(*RFL, rounds=3)
        if label is not None:
            selected = federation.strategy.state["selected"]
            selected[label] = selected[(label + 1) % 10]
        federation.train(4)
        return dict(federation.personal_models())[0]

    own = set(samples_of(assemble(*RFL), 0)[1].tolist())
    untouched = after_swapping_rules_of(None)
    assert gap(after_swapping_rules_of(min(set(range(10)) - own)), untouched) == 0
    assert gap(after_swapping_rules_of(min(own)), untouched) > 1e-4


def test_the_server_learns_to_classify_the_prototypes():
    def fit_after(*keys):
        strategy = trained(*RFL, "train.epochs=3", *keys, rounds=20).strategy
        features, architectures, y = strategy.examples()
        votes = (
            strategy.network.fire(features, architectures).double() @ strategy.network.parts()[2].T
        )
        return (votes.argmax(1) == y).double().mean()

    assert fit_after() > 0.9 > 0.5 > fit_after("method.server_lr=1e-9")


def test_traffic_does_not_depend_on_the_backbone():
    def bytes_up(method, hidden):
        return assemble(*RFL, method, "model=mlp", f"model.hidden={hidden}").train(1)["bytes_up"]

    one_client = (128 + 8 * 4 * 64 + len("prototypes")) + (128 + 4 * 4 + len("classes"))
    assert bytes_up(RFL[0], [64]) == bytes_up(RFL[0], [300, 64]) == 10 * one_client
    assert bytes_up("method=fedavg", [300, 64]) > 5 * bytes_up("method=fedavg", [64])


def test_a_small_memory_keeps_the_newest_senders():
    federation = trained(*RFL, "fraction=0.2", "method.memory=3", rounds=4)
    newest_first = [c for r in (4, 3, 2, 1) for c in federation.strategy.sample(r).tolist()]
    assert federation.strategy.state["senders"].tolist() == list(dict.fromkeys(newest_first))[:3]


@given(st.integers(0, 10**6))
def test_selection_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    members, is_or = rng.random((6, 24)) < 0.25, rng.random(24) < 0.5
    head, coverage, false = rng.normal(size=(3, 24)), rng.random((3, 24)), rng.random((3, 24))
    rules = Rules(torch.tensor(members), torch.tensor(is_or))
    selected = select_rules(rules, *map(torch.tensor, (head, coverage, false)), 0.4, 3)

    inputs = (np.arange(8)[:, None] >> np.arange(3)) % 2 == 1
    literals = np.hstack([inputs, ~inputs])
    for label in range(3):
        best = {}
        for r in range(24):
            table = tuple((np.any if is_or[r] else np.all)(literals[:, members[:, r]], 1))
            gain = coverage[label, r] - false[label, r]
            if (
                len(set(table)) == 2
                and head[label, r] > 0
                and gain > 0
                and coverage[label, r] >= 0.4
            ):
                score = head[label, r] * gain / (1 + 0.1 * members[:, r].sum())
                best[table] = max(best.get(table, (0, r)), (score, r))
        expected = sorted(r for _, r in sorted(best.values(), reverse=True)[:3])
        assert selected[label].nonzero()[:, 0].tolist() == expected


@pytest.mark.parametrize("engine", ["local", "messages"])
def test_exported_rules_and_saved_models_reproduce_the_reported_coverage(engine):
    fedlab.run(*RFL, "rounds=4", "out=run", f"engine={engine}")
    exported, federation = json.loads(Path("run/rules.json").read_text()), assemble(*RFL)
    clients = []
    for client in range(10):
        module = module_of(
            federation, load_file(f"run/personal/client-{client}.safetensors"), client % 4
        )
        x, y = samples_of(federation, client, "test")
        z = F.layer_norm(features_of(module, x), (64,)).numpy()
        calibration = exported["calibration"][client % 4]
        own = samples_of(federation, client)[1].tolist()
        clients.append((z * calibration["gamma"] + calibration["beta"] > 0, y.numpy(), own))

    assert len(exported["rules"]) > 30
    for record in exported["rules"]:
        label = int(record["class"])
        holders = [(holds(record["rule"], p), y == label) for p, y, own in clients if label in own]
        fires, is_own = (np.concatenate(parts) for parts in zip(*holders))
        assert record["test_coverage"] == pytest.approx(fires[is_own].mean())
        assert record["test_false_positives"] == pytest.approx(fires[~is_own].mean())
        assert record["prototype_coverage"] >= 0.5
        assert record["prototype_coverage"] > record["prototype_false_positives"]
    in_text = re.findall(r"^  (.*?)  #", Path("run/rules.txt").read_text(), re.MULTILINE)
    assert in_text == [record["rule"] for record in exported["rules"]]
    page = Path("run/report.html").read_text()
    assert all(f"<td>{rule}</td>" in page for rule in in_text)
    assert page.count('alt="sample"') > len(in_text)


def test_examples_are_of_the_class_and_fire_the_rule():
    federation = trained(*RFL, rounds=4)
    models, calibration = dict(federation.personal_models()), federation.strategy.network.parts()[0]
    checked = 0
    for label, table in enumerate(federation.findings(4).tables):
        firing = {row[0]: [] for row in table.rows}
        for client in range(10):
            x, y = samples_of(federation, client, "test")
            z = features_of(module_of(federation, models[client], client % 4), x[y == label])
            gamma, beta = calibration[client % 4]
            predicates = (F.layer_norm(z, (64,)) * gamma + beta > 0).numpy()
            for text, found in firing.items():
                found += list(x[y == label][holds(text, predicates)])
        for text, *_, examples in table.rows:
            assert all(any(torch.equal(e, sample) for sample in firing[text]) for e in examples)
            checked += len(examples)
    assert checked > 100


def test_models_of_different_feature_widths_are_refused():
    members = "model.members=[{name:linear},{name:mlp,hidden:[32]}]"
    with pytest.raises(fedlab.InputError, match=r"linear: 64, mlp \[32\]: 32"):
        assemble("method=rfl", members)


def test_a_model_with_no_features_to_train_is_refused():
    with pytest.raises(fedlab.InputError, match="trains nothing before its last layer"):
        assemble("method=rfl", "model=linear")


def test_features_do_not_depend_on_how_the_activation_is_written():
    built_in, handwritten = (
        trained(*RFL, *model, rounds=3).strategy.state
        for model in (["model=mlp"], custom("FunctionalRelu"))
    )
    assert built_in["prototypes"].min() < 0
    assert gap(built_in, handwritten) < 1e-10
