"""DisPPO's loop, against a plain one that takes a sequence at a time."""

import copy
import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from centralized.disppo import Critic, DisPPOConfig, DisPPOTrainer, MathReward, evaluate, train
from centralized.disppo.episodes import Episodes, prompt_tokens
from centralized.training import Policy, Sample
from experiments.recipes.post_training.words import word_policy
from fedlab import InputError, RunError
from fedlab.core import saving
from tests.helpers import contents, gap, rows_of
from tests.pretrained import language_model, log_probs
from tests.two_processes import TWO_PROCESSES, in_two_processes

pytestmark = pytest.mark.filterwarnings("ignore:All .* within critic_warmup")
SMALL = {
    "steps": 3,
    "critic_warmup": 1,
    "prompts": 4,
    "max_tokens": 4,
    "batch_size": 3,
    "quantiles": 4,
}
SMALL |= {"learning_rate": 0.01, "critic_learning_rate": 0.05}
REUSING = {"epochs": 2, "minibatches": 2, "beta": 0.1, "group_size": 2}
ROWS = [
    {"prompt": "a", "says": "b <end>", "worth": 1.0},
    {"prompt": "a b c", "says": "c a c b", "worth": -2.0},
    {"prompt": "c c", "says": "<end>", "worth": 0.5},
    {"prompt": "b a", "says": "a <pad> <end>", "worth": 4.0},
]


def tiny(seed=0):
    return word_policy("abc12", 8, seed, initializer_range=0.3)


def scripted(seed=0):
    """It says what each row says, so that two trainings can be compared."""

    def sample(rows, **_):
        tokens = (policy.tokenizer.encode(row["says"]) for row in rows)
        return [[Sample(r["says"], own, "<end>" in r["says"])] for r, own in zip(rows, tokens)]

    policy = tiny(seed)
    policy.sample = sample
    return policy


def worth(worth, **_):
    return worth


def noisy(completion_ids, **_):
    return [len(own) + torch.rand(()).item() for own in completion_ids]


def trained(policy, out, reward=worth, rows=ROWS, **settings):
    trainer = DisPPOTrainer(policy, None, reward, rows, DisPPOConfig(**SMALL | settings))
    trainer.train(out)
    return trainer


def moments(out, name):
    """Adam's running mean of the gradients. Its steps would magnify any rounding."""
    (file,) = Path(out).glob(f"checkpoint-*/{name}-optimizer.safetensors")
    state = saving.load(file, "part of a checkpoint of DisPPO")["state"]
    return torch.cat([own["exp_avg"].flatten() for own in state.values()])


def plain_gradients(policy, start, critic, config):
    """Return the gradients of one step on ROWS, computed from the equations."""
    chosen, advantages, losses = [], [], []
    for row in ROWS:
        prompt, tokens = (policy.tokenizer.encode(row[key]) for key in ("prompt", "says"))
        ids, states = torch.tensor([prompt + tokens]), slice(len(prompt) - 1, -1)
        new, old = (
            (model(ids).logits[0, states] / config.temperature).log_softmax(1)[
                range(len(tokens)), tokens
            ]
            for model in (policy.model, start)
        )
        theta = critic.head(critic.backbone(ids).last_hidden_state[0, states])
        rewards = (-config.beta * (new - old)).tolist()
        rewards[-1] += row["worth"]
        target, after, own = 0, 0, []
        for t in reversed(range(len(tokens))):
            target = rewards[t] + config.gamma * (config.lam * target + (1 - config.lam) * after)
            after = theta[t].detach().sort().values
            u = (target + 0 * after)[None] - theta[t][:, None]
            tau = (torch.arange(len(u))[:, None] + 0.5) / len(u)
            pinball = torch.maximum(tau * u, (tau - 1) * u)
            losses.append((pinball if config.critic == "quantile" else u**2 / 2).mean())
            own.insert(0, u.mean().item())
        chosen, advantages = [*chosen, *new], advantages + own
    white = (np.array(advantages) - np.mean(advantages)) / np.std(advantages)
    gain = sum(float(a) * log_prob for a, log_prob in zip(white, chosen)) / len(chosen)
    return {
        name: torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*own.parameters()])])
        for name, loss, own in (
            ("policy", -gain, policy.model),
            ("critic", sum(losses) / len(losses), critic),
        )
    }


@pytest.mark.parametrize("critic", ["quantile", "scalar"])
def test_a_step_follows_the_equations(critic):
    own = {"critic": critic, "target": "average", "kappa": 0, "gamma": 0.9, "lam": 0.7}
    own |= {"beta": 0.3, "temperature": 0.8, "max_grad_norm": 1e6}
    first = trained(scripted(), "out", **own, steps=2)
    expected = plain_gradients(first.policy, tiny().model, first.critic, first.config)
    before = {name: moments("out", name) for name in expected}
    trained(scripted(), "out", **own, steps=3)
    for name, gradient in expected.items():
        found = (moments("out", name) - 0.9 * before[name]) / 0.1
        assert (found - gradient).norm() < 1e-4 * gradient.norm()
        assert rows_of("out")[-1][f"{name}_grad_norm"] == pytest.approx(
            float(gradient.norm()), 1e-4
        )


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gpt_neox"])
def test_padded_passes_agree_with_single_ones(architecture):
    policy = Policy.of(model := language_model(architecture))
    prompts = prompt_tokens(policy, [{"prompt": "a"}, {"prompt": "A longer one"}])
    episodes = Episodes(prompts, [[40, 1, 41, 1], [50]])
    single = [
        log_probs(model, p + own)[-len(own) :] for p, own in zip(prompts, episodes.completions)
    ]
    assert torch.allclose(episodes.log_probs(policy.model, 1), torch.cat(single), atol=1e-4)
    critic = Critic(policy, 3, chat=False)
    assert not critic(episodes).any()
    critic.head.weight.data.normal_(generator=torch.Generator().manual_seed(0))
    along = critic.return_quantiles("a", [40, 1, 41, 1])
    assert torch.allclose(critic(episodes)[:4].sort().values, along[:4], atol=1e-4)
    assert torch.allclose(critic.return_quantiles("a"), along[:1], atol=1e-4)
    assert not along[4].any()  # after the end


def test_the_warmup_leaves_the_policy_and_the_ratio_starts_at_one_despite_dropout():
    with pytest.warns(UserWarning, match="only the critic"):
        trainer = trained(tiny(), "warm", noisy, critic_warmup=3)
    assert gap(trainer.policy.model.state_dict(), tiny().model.state_dict()) == 0
    assert trainer.return_quantiles("a").mean() > 0.1
    (policy := tiny()).model.train().transformer.drop.p = 0.5
    trained(policy, "still", noisy, epochs=2, learning_rate=1e-12, clip=1e-3)
    trained(tiny(), "moving", noisy, epochs=2, learning_rate=0.1)
    assert rows_of("still")[-1]["clip_ratio"] == 0 < rows_of("moving")[-1]["clip_ratio"]


@pytest.mark.parametrize("lora", [None, 2])
def test_a_resume_changes_no_bit_and_all_is_saved_without_pickle(lora):
    own = REUSING | {"lora": lora, "save_every": 2, "steps": 4}
    straight = trained(tiny(), "straight", noisy, **own)

    def stopping(trainer_state, **columns):
        if trainer_state.global_step == 3:
            raise KeyboardInterrupt
        return noisy(**columns)

    stopping.__name__, policy = "noisy", tiny()
    with pytest.raises(KeyboardInterrupt):
        trained(policy, "resumed", stopping, **own)
    assert len(rows_of("resumed")) == 3
    trained(policy if lora else tiny(), "resumed", noisy, **own)
    assert rows_of("resumed") == rows_of("straight")
    assert contents("resumed", "*.safetensors") == contents("straight", "*.safetensors")
    assert {p.suffix for p in contents("resumed")} <= {
        ".backup",  # of metrics.jsonl
        ".safetensors",
        ".json",
        ".jsonl",
        ".jinja",
        ".fedlab",
        ".md",
    }
    events = EventAccumulator("resumed/tensorboard").Reload().Scalars("kl")
    assert [e.value for e in events] == pytest.approx([row["kl"] for row in rows_of("straight")])
    assert [row["kl"] != 0 for row in rows_of("straight")] == [False, False, True, True]

    weights, saved = straight.policy.model.state_dict(), Policy("resumed/model")
    assert gap(saved.model.state_dict(), weights) == 0 < gap(tiny().model.state_dict(), weights)
    critic = Critic.load("resumed/critic.safetensors", saved)
    assert torch.equal(critic.return_quantiles("a", "b c"), straight.return_quantiles("a", "b c"))
    if lora:
        from peft import PeftModel

        adapted = PeftModel.from_pretrained(tiny().model, "resumed/adapter")
        assert gap(adapted.merge_and_unload().state_dict(), weights) < 1e-6
        assert torch.equal(weights["lm_head.weight"], tiny().model.lm_head.weight)
        return
    with pytest.raises(InputError, match="differs in: kappa"):
        trained(tiny(), "resumed", noisy, **own, kappa=0.1)
    with pytest.raises(InputError, match="another shape"):
        Critic.load("resumed/critic.safetensors", word_policy("abc12", 4, 0))


def test_rewards_add_up_and_a_sample_without_one_is_left_out():
    rows = [*ROWS, {"prompt": "b", "says": "c c <end>", "worth": None}]

    def bonus(worth, **_):
        return [1 if each == 4 else None for each in worth]

    trained(scripted(), "five", [worth, bonus], rows, prompts=5, target="average")
    trained(scripted(), "four", rows=[*ROWS[:3], ROWS[3] | {"worth": 5}], target="average")
    assert torch.allclose(moments("five", "policy"), moments("four", "policy"), atol=1e-5)
    names = ("reward", "rewards/worth/mean", "rewards/bonus/mean", "unscored")
    assert [rows_of("five")[0][name] for name in names] == [4.5 / 4, 3.5 / 4, 1, 0.2]
    with pytest.warns(UserWarning, match="averaged 0 in every step"):
        idle = trained(scripted(), "none", rows=rows[4:])
    assert gap(idle.policy.model.state_dict(), tiny().model.state_dict()) == 0


def _in_a_process(folder):
    rank = torch.distributed.get_rank()
    with mock.patch(
        "torch.distributed.distributed_c10d._object_to_tensor", side_effect=AssertionError
    ):
        trained(scripted(seed=rank), folder / "two", minibatches=3, beta=0.1)  # some are empty
        seen = []

        def seeing(completion_ids, **_):
            seen.append(completion_ids)
            return noisy(completion_ids)

        for out, steps in (("straight", 3), ("resumed", 2), ("resumed", 3)):
            own = trained(tiny(), folder / out, seeing, ROWS[:1], **REUSING, lora=2, steps=steps)
        with pytest.raises(InputError, match="cannot share"):
            trained(tiny(), folder / "odd", prompts=3)
    return own.policy.model.state_dict() | own.critic.state_dict(), seen[0]


@TWO_PROCESSES
def test_two_processes_learn_what_one_does(tmp_path):
    (first, said), (second, other) = in_two_processes(_in_a_process, tmp_path)
    assert gap(first, second) == 0
    assert said != other
    assert contents("resumed", "*.safetensors") == contents("straight", "*.safetensors")
    trained(scripted(), "one", minibatches=3, beta=0.1)
    for one, two in zip(rows_of("one"), rows_of("two"), strict=True):
        assert two == pytest.approx(one, rel=1e-3, abs=1e-5)
    for name in ("policy", "critic"):
        assert torch.allclose(moments("one", name), moments("two", name), atol=1e-4)


def test_it_learns_from_a_file_which_answer_each_question_has():
    records = [{"question": "a", "answer": 1}, {"question": "b", "answer": 2}]
    Path("sums.jsonl").write_text("\n".join(map(json.dumps, records)))
    policy, own = word_policy("ab12", 16, 0), {"instruction": "", "max_tokens": 1}

    def says(completions, answer, **_):
        return [float(c[0]["content"] == str(right)) for c, right in zip(completions, answer)]

    before = evaluate(policy, "sums.jsonl", reward=says, samples=32, **own)
    settings = (
        SMALL | own | {"steps": 25, "prompts": 32, "batch_size": 32, "critic_learning_rate": 0.01}
    )
    train(policy, "sums.jsonl", "out", reward=says, **settings)
    after = evaluate(policy, "sums.jsonl", reward=says, samples=32, **own)
    assert before.pass_at(1) < 0.3 < 0.8 < after.pass_at(1) == after.correct.mean()
    assert after.correct.tolist() == [
        [t == str(n) for t in own] for n, own in enumerate(after.completions, 1)
    ]


def test_without_a_chat_template_the_critic_is_asked_as_it_was_trained():
    (policy := tiny()).tokenizer.chat_template = None
    train(policy, [{"question": "a"}], "out", reward=noisy, **SMALL | {"steps": 2})
    critic = Critic.load("out/critic.safetensors", "out/model")
    expected = critic(Episodes([policy.tokenizer.encode("Q: a\nA:")], [[0]]))
    assert torch.equal(critic.return_quantiles("a"), expected.sort().values)


def test_a_model_in_half_precision_is_trained_in_full():
    for lora in (None, 2):
        (policy := scripted()).model.bfloat16()
        start = copy.deepcopy(policy.model.state_dict())
        trainer = trained(policy, f"out{lora}", lora=lora, learning_rate=0.01 if lora else 1e-6)
        assert gap(start, policy.model.state_dict()) > 0
        assert policy.model.dtype == torch.float32
        critic = Critic.load(f"out{lora}/critic.safetensors", tiny())
        assert torch.equal(critic.return_quantiles("a"), trainer.return_quantiles("a"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lamda": 0.9}, "Did you mean lam"),
        ({"critic": "mean"}, "Bad value for critic"),
        ({"minibatches": 5}, "4 samples cannot fill"),
        ({"max_tokens": 40}, "reads at most 32"),
        ({"reward": "a/reward-model"}, "should be a function"),
        ({"reward": MathReward()}, "Row 1 has no answer"),
        ({"rows": [{"question": "a"}]}, "no column prompt"),
        ({"rows": [{"prompt": "a"}, {"prompt": ""}]}, "row 2"),
    ],
)
def test_bad_input_is_refused_before_any_work(changes, message):
    with pytest.raises(InputError, match=message):
        trained(tiny(), "out", **changes)
    assert not Path("out").exists()


def test_sharding_is_refused(monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    with pytest.raises(InputError, match="DeepSpeed"):
        trained(tiny(), "out")


@pytest.mark.parametrize(
    ("found", "message"),
    [(1.0, "each of 4"), ([1.0], "each of 4"), ([np.inf] * 4, "finite"), ([1e30] * 4, "diverged")],
)
def test_a_faulty_reward_stops_the_training(found, message):
    with pytest.raises(RunError, match=message):
        trained(tiny(), "out", lambda **_: found, critic="scalar")
