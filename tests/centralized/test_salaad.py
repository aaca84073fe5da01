import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from centralized.salaad import (
    SALAAD,
    SparseLowRankLinear,
    load_model,
    model_bytes,
    save_model,
    shrink,
)
from fedlab import InputError, RunError
from tests.helpers import gap

pytestmark = pytest.mark.filterwarnings("ignore:L . S was far")
X, Y = (torch.randn(64, n, generator=torch.Generator().manual_seed(n)) for n in (40, 4))


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Linear(40, 300), nn.Tanh(), nn.Linear(300, 30), nn.Tanh(), nn.Linear(30, 4)
    )


def wrap(model, base=torch.optim.Adam, **options):
    return SALAAD(base(model.parameters(), 0.01), model, **{"rho": 0.03, "admm_every": 2} | options)


def train(model, optimizer, steps, loss=lambda model: F.mse_loss(model(X), Y)):
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()
    return optimizer


def structured(model):
    return [layer for layer in model.modules() if isinstance(layer, SparseLowRankLinear)]


@pytest.fixture(scope="module")
def whole():
    optimizer = train(model := network(), wrap(model, rho=0.3, admm_every=10), 400)
    return optimizer.export(tolerance=math.inf)


def test_the_steps_are_those_of_the_penalised_loss_and_of_admm_in_numpy():
    ours, theirs = network().double(), network().double()
    optimizer = wrap(ours, torch.optim.SGD, modules="2", target_rank=0.2, rho=2.0)
    plain, x = torch.optim.SGD(theirs.parameters(), 0.01), theirs[2].weight
    p, s, q = np.linalg.svd(x.detach().numpy(), full_matrices=False)
    low, sparse, dual, a, b = p[:, :6] * s[:6] @ q[:6], 0, 0, 0, 0

    def fit(model):
        return F.mse_loss(model(X.double()), Y.double())

    for _ in range(6):
        train(ours, optimizer, 2, fit)
        anchor = torch.tensor(low + sparse - dual)
        train(theirs, plain, 2, lambda m, anchor=anchor: fit(m) + (x - anchor).square().sum())
        now = x.detach().numpy()
        p, s, q = np.linalg.svd(now - sparse + dual, full_matrices=False)
        low = p * (s := np.maximum(s - a, 0)) @ q
        sparse = np.sign(rest := now - low + dual) * np.maximum(np.abs(rest) - b, 0)
        dual = dual + now - low - sparse
        rank = np.searchsorted(np.cumsum(s**2), 0.999 * np.sum(s**2)) + 1 if s.any() else 0
        a = max(0, a + 0.5 * (rank / 30 - 0.2))
        b = max(0, b + 0.02 * (np.mean(np.abs(sparse) > 1e-12) - 0.05))
        assert optimizer.report()["2"]["rank"] == rank
        assert [optimizer.report()["2"][key] for key in "ab"] == pytest.approx([a, b])
    assert gap(ours.state_dict(), theirs.state_dict()) < 1e-12


def test_a_resumed_run_with_closures_equals_a_straight_one_with_a_scheduler():
    optimizer = wrap(resumed := network())
    for step in range(9):
        if step == 5:
            optimizer.save("state.safetensors")
            (optimizer := wrap(resumed)).load("state.safetensors")
        optimizer.zero_grad()
        optimizer.step(lambda: F.mse_loss(resumed(X), Y).backward())
        optimizer.param_groups[0]["lr"] *= 0.9
    optimizer = wrap(straight := network())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    for _ in range(9):
        train(straight, optimizer, 1)
        schedule.step()
    assert gap(resumed.state_dict(), straight.state_dict()) == 0


@given(st.floats(0.03, 1), st.none() | st.floats(0, 1))
def test_any_budget_is_kept_and_nearly_filled(whole, share, kappa):
    budget, small = share * model_bytes(network()), shrink(whole, share, kappa)
    held = sum(t.untyped_storage().nbytes() for t in (*small.parameters(), *small.buffers()))
    assert held == model_bytes(small) <= budget
    assert held > min(budget, model_bytes(whole)) - 4 * (340 + 330) - 20  # one rank of each
    assert small(X).isfinite().all()


def test_every_layer_loses_the_same_shares_and_kappa_divides_the_cut(whole):
    def sizes(model):
        return np.array([(layer.rank, len(layer.values)) for layer in structured(model)])

    before, budget = sizes(whole), model_bytes(whole) - 600
    assert (sizes(shrink(whole, budget, 1.0))[:, 1] == before[:, 1]).all()
    kept = sizes(shrink(whole, budget, 0.0)) / before
    assert kept[:, 0].tolist() == [1, 1]
    assert kept[0, 1] == pytest.approx(kept[1, 1], abs=0.01)
    assert 600 <= (before - sizes(shrink(whole, budget, 0.0)))[:, 1] @ [5, 6] <= 611


def test_a_layer_whose_parts_are_larger_than_the_matrix_is_merged():
    optimizer = train(model := network(), wrap(model, rank_gain=0, density_gain=0), 2)
    merged = optimizer.export(1.0)
    assert model_bytes(optimizer.export()) > model_bytes(merged) == model_bytes(model)
    save_model(merged, "merged.safetensors")
    torch.testing.assert_close(
        load_model(network(1), "merged.safetensors")(X), optimizer.export()(X)
    )


def test_the_file_is_as_small_as_the_model_and_can_be_cut_further(whole):
    save_model(whole, "whole.safetensors")
    assert 0 < Path("whole.safetensors").stat().st_size - model_bytes(whole) < 3000
    assert model_bytes(whole) < 0.5 * model_bytes(network())
    loaded = load_model(network(1), "whole.safetensors")
    assert torch.equal(shrink(loaded, 0.1)(X), shrink(whole, 0.1)(X))
    for other in (nn.Sequential(nn.Linear(3, 3)), network().append(nn.Linear(4, 4)), network()[:1]):
        with pytest.raises(InputError, match="for another model"):
            load_model(other, "whole.safetensors")


@pytest.mark.parametrize("width", [255, 256, 257, 2**15, 2**15 + 1])
def test_indices_at_the_limits_of_their_types(width):
    sparse = torch.stack([torch.arange(width) + 1.0, torch.zeros(width)])
    assert torch.equal(
        SparseLowRankLinear.of(sparse[:, :0], sparse[:0], sparse, None).weight, sparse
    )


def tiny(kind):
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 50}
    torch.manual_seed(0)
    if kind == "gpt2":
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, n_positions=16))
    config = transformers.LlamaConfig(**sizes, intermediate_size=48, tie_word_embeddings=True)
    return transformers.LlamaForCausalLM(config).to(torch.bfloat16 if "bf16" in kind else None)


@pytest.mark.parametrize(("kind", "matrices"), [("gpt2", 4), ("llama", 7), ("llama bf16", 7)])
def test_hugging_face_models_train_export_generate_and_reload(kind, matrices):
    model, tokens = tiny(kind), torch.arange(24).view(2, 12)
    optimizer = train(model, wrap(model), 30, lambda m: m(tokens, labels=tokens).loss)
    assert len(optimizer.report()) == matrices
    exported, dense = optimizer.export(tolerance=math.inf).eval(), copy.deepcopy(model).eval()
    for name, part in optimizer.state_dict()["salaad"]["matrices"].items():
        p, s, q = torch.linalg.svd(part["low_rank"], full_matrices=False)
        s[part["rank"] :] = 0
        dense.get_parameter(f"{name}.weight").data.copy_(p * s @ q + part["sparse"])
    tolerance = 4 / 32 if "bf16" in kind else 1e-4  # bfloat16 steps by 1/32 at logits of 4 to 8
    torch.testing.assert_close(
        exported(tokens).logits, dense(tokens).logits, atol=tolerance, rtol=0
    )

    save_model(small := shrink(exported, 0.4), "small.safetensors")
    loaded = load_model(tiny(kind), "small.safetensors").eval()
    assert model_bytes(loaded) == model_bytes(small) <= 0.4 * model_bytes(model)
    assert loaded.lm_head.weight is loaded.get_input_embeddings().weight
    made = [each.generate(tokens[:1, :3], max_new_tokens=4) for each in (small, loaded)]
    assert torch.equal(*made)


def test_a_matrix_that_two_layers_share_is_structured_and_stored_once():
    def build():
        model = nn.Sequential(nn.Linear(40, 40), nn.Tanh(), nn.Linear(40, 40), nn.Linear(40, 4))
        model[2].weight = model[0].weight
        return model

    optimizer = train(model := build(), wrap(model), 20)
    assert list(optimizer.report()) == ["0"]
    save_model(small := optimizer.export(0.4), "small.safetensors")
    loaded = load_model(build(), "small.safetensors")
    assert loaded[0].values is loaded[2].values
    assert model_bytes(loaded) == model_bytes(small) <= 0.4 * model_bytes(model)
    assert torch.equal(loaded(X), small(X))


def test_torchs_own_transformer_reads_the_exported_weights():
    model = nn.Sequential(
        nn.TransformerEncoderLayer(40, 2, 32, 0, batch_first=True), nn.Linear(40, 4)
    )
    optimizer = train(model, wrap(model), 10, lambda m: F.mse_loss(m(X[None])[0], Y))
    exported = optimizer.export()
    expected = exported(X[None])
    with torch.no_grad():  # its fused path
        torch.testing.assert_close(exported.eval()(X[None]), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, _: wrap(m, modules=["attn"]), "'attn' is none of the linear layers 0, 2, 4"),
        (lambda m, _: wrap(m[:1]), "no nn.Linear or Conv1D but its last"),
        (lambda m, _: wrap(tiny("gpt2"), modules="lm_head"), "shares its matrix"),
        (lambda m, _: SALAAD(torch.optim.SGD(m[4].parameters()), m), "does not train 0"),
        (lambda m, _: SALAAD(m, torch.optim.SGD(m.parameters())), "and then the nn.Module"),
        (lambda m, _: wrap(m, target_rank=8), "Bad value for target_rank"),
        (lambda m, _: wrap(m).export(), "no sweep yet"),
        (lambda m, _: wrap(m).load_state_dict(wrap(m, modules="0").state_dict()), "same matrices"),
        (lambda m, _: shrink(m, 0.5), "no SparseLowRankLinear"),
        (lambda _, whole: shrink(whole, 100), "with nothing left"),
        (lambda _, whole: shrink(whole, 0.5, 2), "Bad value for kappa"),
    ],
)
def test_bad_input_is_named(call, message, whole):
    with pytest.raises(InputError, match=message):
        call(network(), whole)


def test_divergence_is_named():
    with pytest.raises(RunError, match="0 is not finite at step 2"):
        train(model := network(), wrap(model), 2, lambda m: m(X).sum() * torch.nan)


def test_an_export_near_its_weights_is_left_as_it_is():
    optimizer = train(model := network(), wrap(model, admm_every=10), 400)
    assert torch.equal(optimizer.export(tolerance=math.inf)(X), optimizer.export()(X))


@pytest.mark.parametrize(
    ("options", "steps"),
    [({}, 100), ({"rank_gain": 5}, 100), ({"rho": 3e-3, "admm_every": 10}, 400)],
)
def test_an_export_far_from_its_weights_is_refitted(options, steps):
    optimizer = train(model := network(), wrap(model, **options), steps)
    before, unfitted = optimizer.report(), optimizer.export(tolerance=math.inf)
    with pytest.warns(UserWarning, match="is refitted"):
        exported = optimizer.export()
    assert F.mse_loss(exported(X), model(X)) < 1e-3 < 0.05 < F.mse_loss(unfitted(X), model(X))
    assert optimizer.report() == before
    assert model_bytes(optimizer.export(0.3)) <= 0.3 * model_bytes(model)


def test_a_loaded_state_brings_its_settings():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
    first, second = (
        SALAAD(torch.optim.SGD(model.parameters(), 0.1), model, **own)
        for own in ({"rho": 0.03, "admm_every": 3, "target_rank": 0.5}, {})
    )
    first.save("state.safetensors")
    second.load("state.safetensors")
    assert (second.rho, second.admm_every, second._targets) == (0.03, 3, (0.5, 0.05))
