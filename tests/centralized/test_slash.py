import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from centralized.slash import Plan, calibrate, serialize, serialize_molecule, sharpen
from centralized.slash.calibration import best_gamma, choose
from centralized.slash.graphs import token_spans
from centralized.slash.sawtooth import activity, upper_class
from experiments.claims import tiny_models
from fedlab import InputError
from tests.pretrained import ARCHITECTURES, language_model

PLAN = Plan({0: [0, 1, 2, 3], 1: [2]}, 0.2)
PROMPT = f"Edges: {serialize((u, v) for u in range(3) for v in range(3, 6))} Is (0, 4) one?"


def test_edges_are_sorted_stably_by_source_and_found_again_in_the_tokens():
    assert serialize([(10, 1), (2, 9), (2, 3)], directed=True) == "(2->9) (2->3) (10->1)"
    model = language_model("gpt2")
    tokens, spans = token_spans(model, PROMPT)
    texts = [model.decode(tokens[start:end]).strip() for start, end in spans]
    assert texts == [f"({u}, 3) ({u}, 4) ({u}, 5)" for u in range(3)]


def test_a_molecule_is_its_heavy_atoms_and_bonds():
    assert serialize_molecule("C1OC1").endswith("[0, 6] [1, 8] [2, 6]\nBonds: (0, 1) (0, 2) (1, 2)")
    with pytest.raises(InputError, match="not the SMILES"):
        serialize_molecule("C1C(")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_chosen_heads_get_the_edit_of_the_eager_models_attention(name):
    model, ids = tiny_models.language_model(name).model, torch.arange(5, 17)[None]
    model.set_attn_implementation("eager")
    expected = model(ids, output_attentions=True).attentions[0][0].detach()
    sink = expected[1, 1:, :1].clone()
    expected[1, 1:] *= 1 + 0.7 * sink / (1 - sink)
    expected[1, 1:, :1] = 0.3 * sink
    seen = []
    layer = next(m for m in model.modules() if getattr(m, "layer_idx", None) == 0)
    layer.register_forward_hook(lambda _, __, output: seen.append(output[1][0]))
    with sharpen(model, Plan({0: [1]}, 0.3)):
        model(ids)
    torch.testing.assert_close(seen[-1], expected, atol=2e-4, rtol=0)
    assert model.config._attn_implementation == "eager"


@pytest.mark.parametrize(
    ("name", "changes"),
    [("gpt2", {}), ("llama", {}), ("gpt_neox", {}), ("gemma2", {"sliding_window": 6})],
)
def test_generation_with_a_cache_and_padding_equals_that_without(name, changes):
    model = language_model(name, **changes).model

    def logits(padding=0, **options):
        ids = torch.tensor([[1] * padding + [5, 9, 7, 30]])
        options |= {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
        return torch.cat(model.generate(ids, attention_mask=(ids != 1).long(), **options).logits)

    with sharpen(model, PLAN, decode=True):
        whole, cached = logits(use_cache=False), logits(3)
    with sharpen(model, PLAN):
        prompt_only = logits()
    torch.testing.assert_close(cached, whole, atol=1e-4, rtol=0)
    torch.testing.assert_close(prompt_only[0], whole[0], atol=1e-4, rtol=0)
    assert (prompt_only[1] - whole[1]).abs().max() > 1e-3 < (logits()[0] - whole[0]).abs().max()


def test_large_scores_lose_no_digits_in_half_precision():
    model, ids = tiny_models.language_model("qwen2").model.bfloat16(), torch.arange(5, 25)[None]
    for name, weights in model.named_parameters():
        if name.endswith(("q_proj.bias", "k_proj.bias")):
            weights.data.fill_(30)
    own = model(ids).logits.float()
    with sharpen(model, Plan({0: [0], 1: [0], 2: [0]}, 1)):
        assert (model(ids).logits - own).std() < 0.03 * own.std()


def test_an_error_leaves_the_model_as_it_was():
    model = language_model("llama")
    before = model.logits([[4, 5, 6]], 3)
    with pytest.raises(KeyError), sharpen(model, PLAN):
        raise KeyError
    assert model.model.config._attn_implementation == "sdpa"
    assert model.logits([[4, 5, 6]], 3).equal(before)


@pytest.mark.parametrize(
    ("name", "plan", "message"),
    [("bloom", PLAN, "not supported"), ("gpt2", Plan({3: [0]}), "not for this model")],
)
def test_what_would_do_nothing_is_refused(name, plan, message):
    with pytest.raises(InputError, match=message), sharpen(language_model(name), plan):
        pytest.fail("It was accepted.")


def test_activity_is_the_entropy_of_the_squared_singular_values():
    maps = np.random.default_rng(0).random((2, 9, 9))
    shares = np.linalg.svd(maps)[1] ** 2 / (maps**2).sum((1, 2))[:, None]
    np.testing.assert_allclose(activity(torch.tensor(maps)), -(shares * np.log(shares)).sum(1))


@given(st.integers(0, 1000), st.integers(2, 12))
def test_the_upper_class_leaves_the_least_variance_within_classes(seed, count):
    values = np.random.default_rng(seed).random(count)
    splits = [values >= each for each in np.sort(values)[1:]]
    best = min(splits, key=lambda s: sum(side.sum() * values[side].var() for side in (s, ~s)))
    assert upper_class(values).tolist() == best.tolist()


def test_layers_need_a_sink_activity_and_concentration_and_ties_change_least():
    table = np.array([[3, 0.9, 0.4], [3, 0.2, 0.4], [1, 0.9, 0.8], [2.9, 0.8, 0.3], [9, 0.9, 0]])
    assert choose(table[..., None], 2).heads == {0: [0, 1], 3: [0, 1]}
    with pytest.warns(UserWarning, match="hardly a sink"):
        assert list(choose(table[..., None] * [[1], [1], [0]], 2).heads) == [4]
    assert best_gamma({0.2: 0.7, 0.6: 0.7, 1: 0.5}) == 0.6


@pytest.mark.filterwarnings("ignore:None is both", "ignore:This model has hardly")
def test_a_calibrated_plan_is_saved_whole():
    labelled = [(PROMPT, "Yes"), (PROMPT + "?", "No")]
    plan = calibrate(language_model("llama"), [PROMPT], labelled, "head", gammas=[0.5])
    plan.save("plan.json")
    assert Plan.load("plan.json") == plan
    assert (np.shape(plan.activity), plan.gamma) == ((3, 4), 0.5)
    with pytest.raises(InputError, match="no list of edges"):
        calibrate(language_model("llama"), ["Is there a graph?"])
    with pytest.warns(UserWarning, match="any attention looks like a sawtooth"):
        calibrate(language_model("llama"), ["(0, 1) (1, 2) (2, 3)"])
