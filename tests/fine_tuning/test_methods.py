"""The methods on adapters, by the products of their factors, and on each engine."""

from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import fedlab
from fedlab import InputError
from fedlab.methods import adapter_of
from fedlab.wire import roster
from tests.fine_tuning import tiny
from tests.helpers import LORA_METHODS, assemble, contents, gap, rows_of
from tests.nodes import NAMES, Network

pytestmark = pytest.mark.usefixtures("no_charts")
SGD = ("train.optimizer=sgd", "train.lr=0.5")


def start(*keys, count=25, sites=3):
    data = (*tiny.table(count, sites), *tiny.LABELLED, "dtype=float64", "train.batch_size=3")
    return assemble(*tiny.model("bert"), *data, *SGD, *keys)


def play(federation, server_round):
    """Return each client's share and the tensors that it sent."""
    replies, stats = federation.engine.exchange(federation.server.training_request(server_round))
    replies = sorted(replies, key=lambda each: each.clients[0])
    assert not stats.failures
    federation.server.conclude(iter(replies), stats)
    total = sum(float(each.examples) for each in replies)
    return [(float(r.examples) / total, {n: v[0] for n, v in r.arrays.items()}) for r in replies]


def mean_product(sent, layer):
    return sum(share * own[layer.b] @ own[layer.a] for share, own in sent)


def layers_of(federation):
    return adapter_of(federation.setup).layers


def test_averaging_both_factors_misses_the_mean_product_by_their_covariance():
    sent = play(federation := start(), 1)
    model, errors = federation.strategy.model, []
    for a, b, _ in layers_of(federation):
        covariance = sum(p * (own[b] - model[b]) @ (own[a] - model[a]) for p, own in sent)
        errors.append(sum(p * own[b] @ own[a] for p, own in sent) - model[b] @ model[a])
        torch.testing.assert_close(errors[-1], covariance, rtol=0, atol=1e-14)
    assert max(error.abs().max() for error in errors) > 1e-8


def test_ffa_averages_the_products_exactly_and_never_moves_or_sends_a():
    federation = start("method=ffa_lora")
    first = {name: w.clone() for name, w in federation.strategy.averaged.weights.items()}
    for server_round in (1, 2):
        sent, saved = play(federation, server_round), federation.strategy.saved_model()
        for layer in layers_of(federation):
            assert saved[layer.a].equal(first[layer.a])
            assert not any(layer.a in own for _, own in sent)
            wanted = mean_product([(p, first | own) for p, own in sent], layer)
            torch.testing.assert_close(saved[layer.b] @ saved[layer.a], wanted, rtol=0, atol=1e-14)


def test_an_ffa_step_is_the_layers_gradient_projected_on_a():
    keys = ("train.batch_size=null", "model.targets=[intermediate.dense]")
    federation = start("method=ffa_lora", *keys, sites=1)
    ((a, b, _),), architecture = layers_of(federation), federation.strategy.averaged
    module, samples = architecture.copy_module(), federation.data.splits["train"]
    weight = module.get_parameter(a.replace("lora_A.default", "base_layer")).requires_grad_()
    loss = torch.nn.functional.cross_entropy(module(samples.x), samples.y)
    (gradient,), fixed = torch.autograd.grad(loss, weight), architecture.weights[a]
    weight.requires_grad_(False)
    federation.train(1)
    change = 2 * federation.strategy.model[b] @ fixed
    torch.testing.assert_close(change, -0.5 * 2**2 * gradient @ fixed.T @ fixed, rtol=1e-9, atol=0)


def test_fedex_makes_the_new_layer_the_old_one_plus_the_mean_product():
    federation = start("method=fedex_lora")
    for server_round in (1, 2):
        before, sent = dict(federation.strategy.model), play(federation, server_round)
        model = federation.strategy.model
        for layer in layers_of(federation):
            whole = 2 * model[layer.b] @ model[layer.a] + model[layer.residual]
            wanted = before[layer.residual] + 2 * mean_product(sent, layer)
            torch.testing.assert_close(whole, wanted, rtol=0, atol=1e-14)
            added = model[layer.residual] - before[layer.residual]
            assert 0 < torch.linalg.matrix_rank(added, atol=1e-14) <= (3 - 1) * 2
    assert not set(sent[0][1]) & {layer.residual for layer in layers_of(federation)}


def test_fedex_clients_train_on_top_of_the_residual():
    with_it, without = start("method=fedex_lora"), start("method=fedex_lora")
    for layer in layers_of(with_it):
        change = torch.randn_like(with_it.strategy.model[layer.residual]) / 10
        with_it.strategy.model[layer.residual] += change
        without.strategy.averaged.frozen[
            layer.a.replace("lora_A.default", "base_layer")
        ].data += change
    assert gap(play(with_it, 1)[0][1], play(without, 1)[0][1]) < 1e-12


@pytest.mark.parametrize("ranks", [[1, 2, 4], [2, 2, 2]])
def test_flex_gives_each_client_the_best_approximation_of_its_rank(ranks):
    federation = start("method=flex_lora", f"model.lora={ranks}")
    for server_round in (1, 2):
        sent = play(federation, server_round)
        for client, rank in enumerate(ranks):
            own = federation.strategy.broadcast([client]).shared
            for layer in layers_of(federation):
                assert len(sent[client][1][layer.a]) == len(own[layer.a]) == rank
                error = (wanted := mean_product(sent, layer)) - own[layer.b] @ own[layer.a]
                dropped = torch.linalg.svdvals(wanted)[rank:].square().sum()
                assert float(error.square().sum()) == pytest.approx(float(dropped), 1e-6, 1e-26)


def test_flex_returns_a_lone_clients_product_and_keeps_a_where_nothing_was_learnt():
    ((_, own),) = play(federation := start("method=flex_lora", sites=1), 1)
    (idle := start("method=flex_lora", "train.lr=0")).train(1)
    for a, b, _ in layers_of(federation):
        model = federation.strategy.model
        torch.testing.assert_close(model[b] @ model[a], own[b] @ own[a], rtol=0, atol=1e-14)
        assert idle.strategy.model[a].equal(idle.strategy.averaged.weights[a])


@pytest.mark.parametrize("shared", ["A", "B"])
def test_fedsa_sends_one_factor_and_with_one_client_is_plain_lora(shared):
    keys = ("method=fedsa_lora", f"method.shared={shared}")
    personal, plain = start(*keys, sites=1), start(sites=1)
    for server_round in (1, 2):
        ((_, sent),), _ = play(personal, server_round), plain.train(server_round)
        assert sent.keys() == personal.strategy.model.keys()
        assert all(f"lora_{shared}" in name for name in sent)
    assert gap(next(personal.personal_models())[1], plain.strategy.model) < 1e-14


def test_a_fedsa_client_that_never_trained_predicts_as_the_base_model():
    keys = (*tiny.model(), *tiny.table(), *tiny.UNLABELLED, "method=fedsa_lora", "fraction=0.3")
    clients = fedlab.run(*keys, "rounds=1", *SGD, quiet=True).summary["clients"]
    base = fedlab.run(*keys, "rounds=1", "train.lr=0", quiet=True).summary["clients"]
    assert sorted(a["loss"] == b["loss"] for a, b in zip(clients, base)) == [False, True, True]


@pytest.mark.parametrize("method", LORA_METHODS.values(), ids=LORA_METHODS)
def test_the_contracts_hold(method):
    keys = (*tiny.model("bert"), *tiny.table(), *tiny.LABELLED, "model.targets=value")
    keys += ("train.lr=0.01", "train.batch_size=64", "model.length=12")
    assert set(fedlab.check(*keys, *method).values()) == {None}


@pytest.mark.parametrize(
    "keys",
    [
        *(f"method={name}" for name in ("fedprox", "scaffold", "fedrep", "local", "pooled")),
        *(f"method={name} method.server_lr=0.03" for name in ("fedadam", "fedyogi")),
        *("method=fedavgm", "aggregator=median", "compression=topk", "compression=quantise"),
        "method=ffa_lora privacy=dp privacy.noise=0.001 data.schema=public.yaml",
    ],
)
def test_the_other_methods_and_the_pieces_learn_on_adapters(keys):
    Path("public.yaml").write_text("classes: [low, high up]")
    federation = start(*keys.split(), "train.lr=0.2", "model.length=16")
    losses = [federation.train(server_round)["train_loss"] for server_round in range(1, 6)]
    assert federation.evaluate(5)[0]["loss"] < losses[0] - 0.05


def test_the_trivial_answer_is_each_clients_own_under_pooled_training_too():
    topics = {"s0": "low", "s1": "high up", "s2": "other"}
    for name, seed, count in (("train.csv", 0, 12), ("test.csv", 1, 6)):
        tiny.write(name, [row | {"topic": topics[row["site"]]} for row in tiny.rows(count, seed)])
    data = ("data=file", "data.path=train.csv", "data.test_file=test.csv", "data.client=site")
    keys = (*tiny.model(), *data, *tiny.PROMPTED, "model.new_tokens=10")
    for method in ("fedavg", "pooled"):
        assert assemble(*keys, f"method={method}").evaluate(1)[0]["baseline_exact_match"] == 1


def test_the_base_model_is_in_no_message_or_file_and_exists_once():
    keys = (*tiny.model(), *tiny.table(), *tiny.UNLABELLED, "rounds=1", "out=run")
    row, adapter = fedlab.run(*keys, quiet=True).history[0], "run/adapter/adapter_model.safetensors"
    weights = load_file(adapter).values()
    headers = 220 * len(weights)  # a name, and NumPy's 128 bytes
    for direction in ("bytes_up", "bytes_down"):
        assert 0 < row[direction] / 3 - sum(each.nbytes for each in weights) < headers
    for file in Path("run").rglob("*.safetensors"):
        assert all("lora_" in name for name in load_file(file))
    architecture = assemble(*keys).setup.architectures[0]
    copy = architecture.copy_module().state_dict(keep_vars=True)
    assert all(copy[name] is weight for name, weight in architecture.frozen.items())
    assert len(architecture.frozen) > 8


def test_a_run_resumes_to_the_same_bits_on_any_cores_and_only_on_the_same_base():
    keys = (*tiny.model(), *tiny.table(sites=1), *tiny.PROMPTED, "model.pass_tokens=100")
    keys += ("method=fedex_lora", "model.new_tokens=2")
    fedlab.run(*keys, "rounds=2", "workers=1", "out=straight", quiet=True)
    first = fedlab.run(*keys, "rounds=1", "workers=3", "out=resumed", quiet=True)
    fedlab.resume("resumed", "rounds=2", quiet=True)
    assert rows_of("resumed") == rows_of("straight")
    assert contents("resumed", "adapter_*") == contents("straight", "adapter_*")
    assert len(first.summary["architectures"][0]["digest"]) == 64
    tiny.model(seed=1)
    with pytest.raises(InputError, match="no longer the model with which the run began"):
        fedlab.resume("resumed", "rounds=3")
    with pytest.raises(InputError, match="no longer the model"):
        fedlab.predict("resumed", ["abc"])


def test_bfloat16_halves_the_base_and_leaves_the_adapter_in_full():
    keys = (*tiny.model("bert"), *tiny.table(), *tiny.LABELLED, *SGD)
    full, half = assemble(*keys), assemble(*keys, "model.precision=bfloat16")
    architecture = half.setup.architectures[0]
    assert {w.dtype for w in architecture.frozen.values()} == {torch.bfloat16}
    assert {w.dtype for w in architecture.weights.values()} == {torch.float32}
    half.strategy.model = dict(full.strategy.model)
    assert half.train(1)["train_loss"] == pytest.approx(full.train(1)["train_loss"], abs=0.01)


def test_class_weights_hold_across_the_passes_of_a_batch():
    keys = ("train.class_weights=[1,5]", "train.batch_size=8")
    whole, parts = (start(*keys, f"model.pass_tokens={n}") for n in (10_000, 1))
    assert parts.train(1) == pytest.approx(whole.train(1), abs=1e-12)
    assert gap(parts.strategy.model, whole.strategy.model) < 1e-12


@pytest.mark.parametrize(
    ("method", "task"),
    [(LORA_METHODS["flex_lora"], tiny.LABELLED), (LORA_METHODS["fedsa_lora"], tiny.PROMPTED)],
    ids=["flex_lora", "fedsa_lora"],
)
def test_real_nodes_load_the_base_themselves_and_equal_a_simulation(method, task, monkeypatch):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
    keys = (*tiny.model(), "data=file", *task, *method, "rounds=2", "eval.every=0", "dtype=float64")
    keys += ("model.new_tokens=2", "model.length=90", "data.test=0.4")
    Path("data").mkdir()
    network = Network(*keys)
    for seed, name in enumerate(NAMES):
        network.configs[name]["data-path"] = tiny.write(f"data/{name}.csv", tiny.rows(14, seed))
    deployed, local = network.run_on_server(), fedlab.run(*keys, "data.path=data", quiet=True)
    assert deployed.metrics == pytest.approx(local.metrics, abs=1e-8)
    if local.summary["personalised"]:
        kept = network.model_of(1).parent / "adapter" / "adapter_model.safetensors"
        simulated = local.folder / "personal" / "client-1" / kept.name
        assert gap(load_file(kept), load_file(simulated)) < 1e-8


def test_real_nodes_standardise_a_texts_label_as_a_simulation_does(monkeypatch):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
    keys = (*tiny.model(), "data=file", *tiny.LABELLED, "rounds=1", "dtype=float64")
    keys += ("model.length=90", "data.test=0.4")
    Path("data").mkdir()
    network = Network(*keys)
    for seed, name in enumerate(NAMES):
        records = [r | {"topic": 900.5 * (n + seed)} for n, r in enumerate(tiny.rows(16, seed))]
        network.configs[name]["data-path"] = tiny.write(f"data/{name}.csv", records)
    deployed, local = network.run_on_server(), fedlab.run(*keys, "data.path=data", quiet=True)
    assert deployed.metrics == pytest.approx(local.metrics, rel=1e-8)
    assert local.metrics["train_loss"] < 10


def private(*keys):
    Path("schema.yaml").write_text("classes: [high up, low]")
    return "privacy=records", "data.schema=schema.yaml", "train.batch_size=null", *keys


@pytest.mark.parametrize("method", ["fedavg", *LORA_METHODS])
def test_dp_sgd_on_adapters_without_noise_or_clipping_is_full_batch_descent(method):
    keys = private(*LORA_METHODS.get(method, ()), "privacy.noise=0", "privacy.clip=1e9")
    ours, plain = start(*keys), start(*keys[1:-2])
    for federation in (ours, plain):
        federation.train(1), federation.train(2)
    assert gap(ours.strategy.model, plain.strategy.model) < 1e-10


def test_dp_sgd_clips_each_texts_gradient_of_the_adapters():
    federation = start(*private("privacy.noise=0", "privacy.clip=1e-3", "train.lr=1"), sites=1)
    before = federation.strategy.model
    federation.train(1)
    step = torch.cat([(federation.strategy.model[n] - w).flatten() for n, w in before.items()])
    assert 1e-5 < step.norm() <= 1e-3


def test_adapters_go_through_a_secure_sum():
    ours, plain = start("aggregator=secure"), start()
    ours.train(1), plain.train(1)
    assert gap(ours.strategy.model, plain.strategy.model) < 1e-8


@pytest.mark.parametrize("method", ["fedex_lora", "flex_lora"])
def test_secure_sums_of_products_give_the_plain_result(method):
    plain, secure = (start(*LORA_METHODS[method], *more) for more in ((), ["aggregator=secure"]))
    for server_round in (1, 2):
        plain.train(server_round), secure.train(server_round)

    def changes(federation):
        weights = federation.strategy.model
        return {b: weights[b] @ weights[a] + weights.get(r, 0) for a, b, r in layers_of(federation)}

    assert min(each.abs().max() for each in changes(plain).values()) > 1e-6
    assert gap(changes(plain), changes(secure)) < 1e-8


def test_a_language_models_noisy_loss_is_the_mean_over_texts():
    keys = ("privacy=records", "privacy.score_noise=1e-9", "dtype=float64", "data.test=0.4")
    federation = assemble(*tiny.model("gpt2"), *tiny.table(20, 2), *tiny.UNLABELLED, *keys)
    base, losses = transformers.AutoModelForCausalLM.from_pretrained("gpt2").double(), []
    for row in federation.data.splits["test"].x.long():
        tokens = row[None, 1:][:, row[1:] >= 0]
        losses.append(float(base(tokens, labels=tokens).loss))
    assert federation.evaluate(1)[0]["noisy_loss"] == pytest.approx(sum(losses) / len(losses))
