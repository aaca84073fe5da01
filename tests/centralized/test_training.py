"""What the methods that train a language model share."""

import json
import shutil
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from centralized.language.rows import grid_of, instructed, items_of, lists_in, questions_in
from centralized.training import Policy, trl_private
from centralized.training.order import batches_of
from centralized.training.settings import GroupSettings, Settings
from centralized.training.trainers import grpo, imitate, prefer
from experiments.claims import tiny_models
from experiments.recipes.post_training.words import word_policy
from fedlab import InputError, RunError
from tests.helpers import contents, gap

QUESTIONS = ["a", "b c", "c a b", "b", "a a"]


def fresh():
    return word_policy([*"abc"], 8, 0)


def rows_for(policy):
    texts = {"completion": "a b", "chosen": "a", "rejected": "c"}
    return [{"prompt": policy.prompt(text)} | texts for text in QUESTIONS]


def says_a(completions, **_):
    return [float(each[0]["content"].startswith("a")) for each in completions]


def trained(kind, out, steps, policy=None, reward=says_a, options=None, **changes):
    policy = policy or fresh()
    settings = {"steps": steps, "prompts": 2, "learning_rate": 0.01} | changes
    if kind == "grpo":
        settings = GroupSettings.of({"group_size": 4, "max_tokens": 3, "beta": 0.1} | settings)
        return grpo(policy, rows_for(policy), [reward], out, settings, options)
    train = {"sft": imitate, "dpo": prefer}[kind]
    return train(policy, rows_for(policy), out, Settings.of(settings), options)


def weights(result):
    return result.policy.model.state_dict()


def untimed(history):
    clocks = ("seconds", "step_time", "num_tokens")
    return [{k: v for k, v in row.items() if k not in clocks} for row in history]


@pytest.mark.parametrize(("kind", "lora"), [("grpo", None), ("grpo", 2), ("sft", 2), ("dpo", None)])
def test_a_resume_changes_no_bit(kind, lora):
    straight = trained(kind, "straight", 5, lora=lora, batch_size=1 + (kind == "grpo") * 3)
    for steps in (3, 5, 5):  # the third pass over the rows begins after the stop
        resumed = trained(kind, "resumed", steps, lora=lora, batch_size=1 + (kind == "grpo") * 3)
    assert gap(weights(resumed), weights(straight)) == 0
    assert untimed(resumed.history) == untimed(straight.history)
    assert gap(Policy("resumed/model").model.state_dict(), weights(straight)) == 0
    assert gap(fresh().model.state_dict(), weights(straight)) > 0.01
    assert Path("resumed/adapter").exists() == bool(lora)
    assert not {path.suffix for path in contents("resumed")} & {".bin", ".pt", ".pth", ".pkl"}
    events = EventAccumulator("resumed/tensorboard").Reload().Scalars("loss")
    assert [event.step for event in events] == [1, 2, 3, 4, 5]


def test_a_crash_goes_on_from_the_last_sealed_checkpoint():
    def says_a(completions, trainer_state, **_):
        assert trainer_state.global_step < 3, "the power went"
        return globals()["says_a"](completions)

    with pytest.raises(AssertionError, match="the power went"):
        trained("grpo", "out", 4, reward=says_a, save_every=2)
    Path("out/checkpoint-3").mkdir()  # begun, and never sealed
    assert gap(weights(trained("grpo", "out", 4)), weights(trained("grpo", "other", 4))) == 0
    assert len(Path("out/metrics.jsonl").read_text().splitlines()) == 4


def test_a_folder_of_anything_else_is_refused_and_kept():
    trained("sft", "out", 2)
    shutil.copytree("out/model", "mine")
    Path("notes").mkdir()
    Path("notes/metrics.jsonl").write_text("{}")
    before = contents(".")
    for out, steps, changes, message in [
        ("out", 3, {"seed": 1}, "differs in: seed"),
        ("out", 3, {"policy": word_policy([*"abc"], 8, 1)}, "differs in: model"),
        ("out", 1, {}, "already holds 2 steps"),
        ("mine", 1, {}, "no checkpoint of ours"),
        ("mine/config.json", 1, {}, "is a file"),
        ("new", 1, {"step": 1}, "no setting step. Did you mean steps"),
        ("mine/config.json/below", 1, {}, "is a file"),
        ("notes", 1, {}, "already holds metrics.jsonl"),
        ("new", 0, {}, "Bad value for steps"),
        ("new", 1, {"options": {"max_steps": 3}}, "Set steps"),
        ("new", 1, {"options": {"warmup_step": 3}}, "has no field warmup_step"),
    ]:
        with pytest.raises(InputError, match=message):
            trained("sft", out, steps, **changes)
    assert contents(".") == before
    Path("out/checkpoint-2/model.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="is damaged"):
        trained("sft", "out", 3)


def test_imitation_has_the_loss_of_the_answers_alone():
    policy, losses = fresh(), []
    for text in QUESTIONS:
        ids = torch.tensor(policy.tokenizer.encode(f"{text} <answer> a b <end>"))
        losses.append(-policy.model(ids[None]).logits[0].log_softmax(1)[[-4, -3, -2], ids[-3:]])
    (row,) = trained("sft", "out", 1, prompts=5).history
    assert row["loss"] == pytest.approx(torch.cat(losses).mean().item(), rel=1e-5)


def test_the_reference_is_the_model_as_given_and_not_as_once_saved():
    fresh().save("saved")
    policy = Policy("saved")
    policy.model.transformer.wte.weight.data *= 2
    result = trained("grpo", "out", 2, policy)
    assert result.history[0]["kl"] == 0 < result.history[1]["kl"]
    assert result.policy.model.config.use_cache
    assert "forward" not in vars(result.policy.model)


@pytest.mark.parametrize("has_template", [True, False])
def test_training_reads_the_tokens_and_positions_that_sampling_does(has_template, monkeypatch):
    model, seen = tiny_models.language_model("gpt2"), {}
    if not has_template:
        model.tokenizer.chat_template = None
    policy, score = Policy.of(model), trl_private.GRPO._compute_loss

    def watched(trainer, network, batch):
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], 1)
        mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], 1)
        logits = network(input_ids=ids, attention_mask=mask).logits
        for own, used, logit in zip(batch["prompt_ids"], batch["prompt_mask"], logits):
            alone = network(input_ids=(own := own[used.bool()])[None]).logits[0, -1]
            seen[tuple(own.tolist())] = (alone - logit[len(used) - 1]).abs().max()
        return score(trainer, network, batch)

    monkeypatch.setattr(trl_private.GRPO, "_compute_loss", watched)
    trained("grpo", "out", 1, policy, lambda prompts, **_: [0] * 20, prompts=5, batch_size=20)
    alone = (policy.encode([row])["input_ids"][0].tolist() for row in rows_for(policy))
    assert set(seen) == set(map(tuple, alone))
    assert max(seen.values()) < 1e-4


def test_samples_follow_the_whole_distribution_despite_the_models_own_settings():
    policy = word_policy([*"abc"], 8, 0, initializer_range=0.3)
    policy.model.generation_config.top_k, rows = 1, rows_for(policy)[:3]
    drawn = policy.sample(rows, 1500, max_tokens=1, temperature=2, batch_size=4500)
    for row, samples in zip(rows, drawn):
        chances = (policy.model(**policy.encode([row])).logits[0, -1] / 2).softmax(0)
        counts = torch.tensor([sample.tokens[0] for sample in samples]).bincount(minlength=7)
        assert (counts / 1500 - chances).abs().max() < 0.04
        assert all(s.ended == (s.tokens == [policy.tokenizer.eos_token_id]) for s in samples)
    assert policy.model.generation_config.top_k == 1
    with pytest.raises(InputError, match="Prompt 3 with an answer of 30 tokens"):
        policy.sample(rows, max_tokens=30)


def test_training_samples_despite_the_models_own_settings():
    policy, seen = fresh(), set()
    policy.model.generation_config.update(do_sample=True, min_p=1.0)

    def noting(completions, **_):
        seen.update(each[0]["content"] for each in completions)
        return says_a(completions)

    trained("grpo", "out", 1, policy, noting, prompts=1, group_size=16)
    assert len(seen) > 4
    assert policy.model.generation_config.min_p == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_adaptive_entropy": True}, "cannot be set here"),
        ({"sync_ref_model": True}, "cannot be set here"),
        ({"loss_type": "grpoo"}, "TRL refuses these settings"),
    ],
)
def test_options_that_could_not_work_or_resume_are_named(options, message):
    with pytest.raises(InputError, match=message):
        trained("grpo", "out", 1, options=options)


def test_an_answer_ends_where_the_chat_template_ends_a_turn():
    model = tiny_models.language_model("gpt2")
    assert Policy.of(model).endings == {1}
    model.tokenizer.chat_template = "{% for m in messages %}{{ m.content }}<s>\n{% endfor %}"
    assert Policy.of(model).endings == {0, 1}


def test_no_checkpoint_falls_between_steps_that_share_their_samples():
    twice = {"options": {"num_iterations": 2}}
    with pytest.raises(InputError, match="multiples of 2"):
        trained("grpo", "out", 3, **twice)
    _, resumed, straight = (
        trained("grpo", *run, **twice) for run in (("a", 2), ("a", 4), ("b", 4))
    )
    assert gap(weights(resumed), weights(straight)) == 0


def test_the_rate_can_warm_up():
    history = trained("sft", "out", 3, options={"warmup_steps": 2}).history
    assert [row["learning_rate"] for row in history] == pytest.approx([0, 0.005, 0.01])


def test_an_adapter_is_not_rounded_away_in_half_precision():
    (policy := fresh()).model.bfloat16()
    name = "transformer.h.0.mlp.c_fc.weight"
    before = policy.model.state_dict()[name].float()
    trained("sft", "out", 2, policy, lora=2, learning_rate=1e-5)
    assert (Policy("out/model").model.state_dict()[name] != before).float().mean() > 0.95


def test_an_adapter_on_float16_learns_what_it_does_on_the_same_weights_in_float32():
    for out, cast in (("half", torch.float16), ("single", torch.float32)):
        (policy := fresh()).model.half().to(cast)
        trained("sft", out, 2, policy, lora=2)
    half, single = (Policy(f"{out}/model").model.state_dict() for out in ("half", "single"))
    assert gap(half, single) == 0


def test_training_moves_no_model_from_where_its_owner_put_it(monkeypatch):
    model = tiny_models.language_model("gpt2")
    with monkeypatch.context() as patch:
        patch.setattr("torch.cuda.is_available", lambda: True)
        assert Policy.of(model).on_cpu
    monkeypatch.setattr(Policy, "only_gpu", 1)
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES=1"):
        trained("sft", "out", 1)


@given(st.lists(st.text(), max_size=3))
def test_a_list_is_read_back_from_any_of_its_spellings(texts):
    for spelled in (json.dumps(texts), repr(texts), f"[{' '.join(map(repr, texts))}]"):
        assert items_of(spelled) == texts


def test_what_only_looks_like_a_list_stays_a_text():
    assert items_of("[1969, 1970]") == items_of("[1969 1970]") == ["1969", "1970"]
    assert items_of("[0, 1]", numbers=False) == ["[0, 1]"]
    assert items_of("[sic]") == ["[sic]"]


def test_a_training_without_any_reward_says_so(recwarn):
    trained("grpo", "some", 2)
    assert not any("averaged 0" in str(each.message) for each in recwarn)
    with pytest.warns(UserWarning, match="averaged 0 in every step"):
        trained("grpo", "none", 2, reward=lambda completions, **_: [0.0] * len(completions))


def test_divergence_stops_the_training():
    with pytest.raises(RunError, match="diverged in step"):
        trained("sft", "out", 4, learning_rate=1e30)


@given(st.integers(1, 9), st.integers(1, 12), st.integers(0, 99))
def test_every_row_comes_once_before_any_comes_again(rows, size, seed):
    order = [row for batch in islice(batches_of(rows, size, seed), rows) for row in batch]
    assert all(sorted(order[n * rows :][:rows]) == list(range(rows)) for n in range(size))


def test_records_read_alike_from_memory_and_from_files():
    records = [{"Question": 'Is "a, b"\n2?', "Answer": ["x", "y's"]}, {"Question": 7, "Answer": 8}]
    Path("data.jsonl").write_text("\n".join(map(json.dumps, records)))
    pd.DataFrame(records).to_csv("data.csv", index=False)
    for data in (records, pd.DataFrame(records), "data.jsonl", Path("data.csv")):
        assert questions_in(grid := grid_of(data)) == ['Is "a, b"\n2?', "7"]
        assert lists_in(grid, "answer") == [["x", "y's"], ["8"]]


def test_a_prompt_may_be_messages():
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who?"}]
    (read,) = questions_in(grid_of([{"prompt": chat}]))
    assert instructed(read, "Say.", "Text.") == [
        chat[0],
        {"role": "user", "content": "Text.\n\nWho?\n\nSay."},
    ]
    for data, message in [
        ([{"prompt": chat[:1]}], "should end with a message of the user's"),
        ([{"prompt": chat}, {"prompt": "Who?"}], "should hold messages"),
        ([{"text": "Who?"}], "no column question"),
        ([], "not empty"),
    ]:
        with pytest.raises(InputError, match=message):
            questions_in(grid_of(data))
