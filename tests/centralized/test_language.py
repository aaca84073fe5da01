from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from centralized.language import ChatModel, Encoder, LanguageModel
from centralized.language.answers import canonical, final_answer, stated_answer
from centralized.language.generating import Generator
from centralized.language.scoring import answer_log_probs
from experiments.claims import tiny_models
from fedlab import InputError, run
from tests.pretrained import ARCHITECTURES, folder_of, language_model, log_probs

MODELS = [(name, {}) for name in ARCHITECTURES] + [
    ("bloom", {}),
    ("mistral", {"sliding_window": 5}),
]
EVERY_MODEL = pytest.mark.parametrize(("name", "changes"), MODELS, ids=[name for name, _ in MODELS])


@EVERY_MODEL
def test_answers_score_as_in_a_plain_pass_whatever_is_shared_or_batched(name, changes):
    model, shared = language_model(name, **changes), "a long beginning that they have in common, "
    prompts = [shared + "one", "alone", shared + "and two", shared * 2, "x", shared + "one"]
    answers = ["Y", "No", "maybe so"]
    pairs = [[model.answered(prompt, answer) for answer in answers] for prompt in prompts]
    expected = [[log_probs(model, p + a)[-len(a) :].sum() for p, a in own] for own in pairs]
    for size in (1, 4):
        found = answer_log_probs(model, prompts, [answers] * len(prompts), size)
        np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize(("opening", "gap"), [("<s>", ""), ("<s>", " "), ("<s>\n", "")])
def test_an_answer_is_spelled_as_the_template_spells_earlier_ones(opening, gap):
    tokenizer = tiny_models.byte_tokenizer()
    turn = f"'{gap}' + m.content + '</s>' if m.role == 'assistant' else m.content + {opening!r}"
    tokenizer.chat_template = "{% for m in messages %}{{ " + turn + " }}{% endfor %}"
    model = LanguageModel(language_model("llama").model, tokenizer)
    assert model.decode(model.answered(model.chat("Why?"), " Yes")[1]) == f"{gap}Yes"
    assert model.decode(model.answered("Plain:", "Yes")[1]) == " Yes"


def test_logits_that_half_precision_rounds_away_bring_a_warning():
    model = tiny_models.language_model("llama")
    model.model.lm_head.weight.data += 200
    with pytest.warns(UserWarning, match="Use dtype float32"):
        LanguageModel(model.model.bfloat16(), model.tokenizer)


def test_a_shared_beginning_is_read_once():
    model, read = language_model("llama"), []
    embedding = model.model.get_input_embeddings()
    with embedding.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel())):
        answer_log_probs(model, ["a" * 200 + end for end in "bcdefg"], [("Y", "N")] * 6)
    assert 200 < sum(read) < 230


@EVERY_MODEL
def test_greedy_steps_are_those_of_generate_also_after_another_prefix(name, changes):
    model = language_model(name, **changes)
    generate = Generator(model, temperature=0)
    for text in ("the first prefix", "the first other", "the first otherwise", "x"):
        ids = torch.tensor([model.encode(text)])
        expected = model.model.generate(ids, max_new_tokens=4, do_sample=False, use_cache=False)
        (found,) = generate(model.encode(text), 1, 4, lambda _: False)
        assert found.tokens == expected[0, ids.shape[1] :].tolist()


def test_samples_that_stop_at_different_times_keep_their_own_probabilities():
    model, state = language_model("llama"), torch.get_rng_state()
    prefix = model.encode("begin")
    found = Generator(model, seed=1)(prefix, 6, 9, lambda tokens: tokens[-1] % 4 == 0)
    assert len({len(each.tokens) for each in found}) > 2
    for each in found:
        own = log_probs(model, prefix + each.tokens)[-len(each.tokens) :]
        assert each.log_prob == pytest.approx(float(own.sum()), abs=1e-4)
    assert torch.get_rng_state().equal(state)


def test_samples_follow_the_tempered_nucleus():
    model = language_model("gpt2")
    p = (model.logits([[5, 6]], 1)[0, 0] / 0.5).softmax(0).numpy()
    nucleus = np.argsort(-p)[: np.searchsorted(np.cumsum(np.sort(p)[::-1]), 0.6) + 1]
    drawn = [each.tokens[0] for each in Generator(model, 0.5, 0.6)([5, 6], 2000, 1, bool)]
    shares = np.bincount(drawn, minlength=len(p)) / 2000
    assert set(drawn) == set(nucleus)
    np.testing.assert_allclose(shares[nucleus], p[nucleus] / p[nucleus].sum(), atol=0.04)


def test_a_folder_loads_in_the_type_that_is_asked_for_and_a_model_keeps_its_mode():
    folder = folder_of(language_model("gpt2"))
    assert LanguageModel(folder, dtype="bfloat16").model.dtype == torch.bfloat16
    model = LanguageModel(Path(folder), device="cpu")
    model.model.train()
    assert model.logits([[3, 4]], 2).equal(language_model("gpt2").logits([[3, 4]], 2))
    assert model.model.training


@pytest.mark.parametrize("user", ["language", "encoder", "experts", "salaad"])
def test_missing_weights_are_never_left_random(user):
    file = Path(folder := folder_of(language_model("llama")), "model.safetensors")
    kept = {name: each for name, each in load_file(file).items() if "1.mlp.up" not in name}
    save_file(kept, file, {"format": "pt"})
    load = {
        "language": lambda: LanguageModel(folder),
        "encoder": lambda: Encoder(folder),
        "experts": lambda: run(
            "method=modular_experts", "model=pretrained", f"model.source={folder}"
        ),
        "salaad": lambda: run("method=salaad", f"model.source={folder}"),
    }
    with pytest.raises(InputError, match=r"up_proj\.weight would be random"):
        load[user]()


def test_a_chat_model_drops_its_thoughts():
    model = ChatModel(lambda _: "<think>Low, or High?</think> High.")
    assert (model("?"), model.choose("?", ["Low", "High"])) == ("High.", "High")


def test_what_is_no_whole_causal_model_is_refused():
    import transformers

    Path("empty").mkdir()
    with pytest.raises(InputError, match="Cannot load the model empty"):
        LanguageModel("empty")
    with pytest.raises(InputError, match="no Hugging Face model"):
        LanguageModel(torch.nn.Linear(1, 1))
    bert = transformers.BertLMHeadModel(tiny_models.text_config("bert"))
    with pytest.raises(InputError, match="reads later tokens"):
        LanguageModel(bert, tiny_models.byte_tokenizer())
    language_model("llama").model.model.save_pretrained("headless")
    with pytest.raises(InputError, match=r"lm_head\.weight would be random"):
        LanguageModel("headless")
    with pytest.raises(InputError, match="1,032 tokens, and the model reads at most 1,024"):
        answer_log_probs(language_model("gpt2"), ["a" * 1030], [("Y", "N")])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"so \boxed{1{,}000} eggs, not 3", "1000"),
        (r"\boxed{2} or \boxed{\frac{6}{4}} or \boxed{", "2,6/4"),
        (r"\boxed{2}. No, it is \boxed{\frac{6}{4}} or \boxed{", "3/2"),
        (r"\boxed{-\frac{1}{2}}", "-1/2"),
        (r"\boxed{\$18.00 \text{ dollars}}", "18"),
        (r"\boxed{2 million}", "2million"),
        (r"\boxed{2 x}", "2x"),
        (r"\boxed{1\frac{1}{2}}", "3/2"),
        (r"It is $-2\frac{1}{2}$ cups.", "-5/2"),
        ("It is 2 1/2 cups.", "5/2"),
        (r"\boxed{12 m}", "12"),
        (r"\boxed{12 cm^2}", "12"),
        (r"\boxed{12 km/h}", "12"),
        (r"\boxed{5cm}", "5"),
        (r"\boxed{5m}", "5m"),
        ("The area is 25 cm^2.", "25"),
        (r"So the side is $3\sqrt{2}$.", r"3\sqrt{2}"),
        ("That makes 2^10.", "2^10"),
        (r"The angle is $90^\circ$.", "90"),
        ("It is \N{EN DASH}5 degrees.", "-5"),
        ("It takes 3\N{EN DASH}5 days.", "3or5"),
        (r"<think>\boxed{3}</think> The answer is 4", "4"),
        ("She has $2,125.", "2125"),
        ("It is 10-4", "4"),
        ("It is -$4.50.\nStep 3", "-9/2"),
        ("Take 1,2,34", "34"),
        (r"Step 1: no idea \boxed{}", None),
    ],
)
def test_final_answers(text, expected):
    assert final_answer(text) == expected


@pytest.mark.parametrize(
    ("first", "second", "are_equal"),
    [
        (r"\frac{\sqrt{3}}{2}", r"\dfrac{\sqrt3}{2}", True),
        (r"\frac 59", "5/9", True),
        ("x = 5", r"5\,\text{ m}", True),
        (r"864 \mbox{ inches}^2", r"864 \text{ km/h}", True),
        (r"\text{(C)}", "C", True),
        (r"10,\!080", "10080", True),
        (r"2\text{ million}", "2", False),
        (r"2\sqrt{3}", "2", False),
        (r"4:30\text{ p.m.}", r"4:30\text{ a.m.}", False),
        (r"2\mathrm{i}", "2", False),
        ("x=1, y=2", "1, y=2", False),
    ],
)
def test_spellings_in_latex(first, second, are_equal):
    assert (canonical(first) == canonical(second)) == are_equal


@given(st.integers(-(10**9), 10**9))
def test_spellings_of_one_number_agree(cents):
    text = f"{cents / 100:,.2f}"
    found = {canonical(text), stated_answer(f"3 + 4\n#### {text}"), final_answer(f"It is {text}.")}
    assert found == {str(Fraction(cents, 100))}
