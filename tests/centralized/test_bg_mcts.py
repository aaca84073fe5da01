import math
import socket

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from centralized.bg_mcts import Node, RewardModel, Step, search, solve
from centralized.bg_mcts.selection import Settings, child_scores, select, widening_score
from centralized.bg_mcts.solving import INSTRUCTION, prompt_for
from centralized.bg_mcts.steps import CLOSE, RETHINK, ModelSteps, Sampling, _closed
from centralized.language import Server
from centralized.language.answers import boxed
from centralized.language.generating import Generator
from experiments.claims import tiny_models
from experiments.recipes.bg_mcts.simulator import simulate
from fedlab import InputError, RunError
from tests.pretrained import ARCHITECTURES, language_model, log_probs, server, solver

pytestmark = pytest.mark.filterwarnings("ignore:Without a scorer")
POLICIES = st.sampled_from(["bg", "puct", "repeated", "greedy"])


def test_scores_by_hand():
    root = Node(Step(""))
    first = Node(Step(""), 0.8, root)
    Node(Step(""), 0.2, root)
    Node(Step(""), 0.5, first)
    Node(Step("", is_answer=True), 0.2, first)
    prior = math.exp(0.8) / (math.exp(0.8) + math.exp(0.2))
    expected = [
        (0.8 + 0.5 + 0.2 + 0.75 * (1 + 2) / 2) / 3 + 0.25 * 3 * prior * (math.log(5) / 3) ** 0.5,
        0.2 + 0.75 / 2 + 0.25 * 3 * (1 - prior) * math.log(5) ** 0.5,
    ]
    assert child_scores(root, 0.25, 2, Settings(c=3)) == pytest.approx(expected)
    assert widening_score(root, 0.25, Settings(lam=2)) == pytest.approx(0.5 + 2 * 0.25 * 0.09)


def test_a_node_whose_subtrees_disappoint_is_widened():
    root = Node(Step(""))
    for score in (0.9, 0.7):
        Node(Step(""), 0.1, Node(Step(""), score, root))
    assert select(root, 1, 2, Settings(c=0)) is root
    assert select(root, 1, 2, Settings(c=0, widen=False)).depth == 2


@given(st.integers(1, 300), POLICIES, st.integers(1, 4), st.booleans(), st.integers(0, 400))
def test_the_budget_is_spent_exactly_and_the_best_answer_wins(budget, policy, k, again, reserve):
    rng = np.random.default_rng(budget)

    def expand(path, max_tokens):
        assert again or not any(step.is_last for step in path)
        tokens, kind = min(rng.integers(12), max_tokens), rng.integers(6)
        return Step("x", [0] * tokens, kind == 0, ended=kind == 1)

    found = search(
        expand, lambda _: rng.random(), budget, policy, k=k, reconsider=again, reserve=reserve
    )
    assert found.tokens == sum(node.step.cost for node in found.nodes) <= budget
    assert found.tokens == budget or policy == "greedy"
    answers = [node for node in found.nodes if node.step.is_answer]
    assert found.best is max(answers, key=lambda node: node.score, default=None)


@given(st.integers(180, 400), POLICIES, st.integers(0, 99))
def test_by_default_there_is_an_answer_once_the_budget_has_a_step_to_spare(budget, policy, seed):
    assert len(simulate(seed, budget, policy=policy).answer) == 8


@given(st.integers(5, 90), POLICIES)
def test_steps_that_never_answer_are_closed_within_the_budget(budget, policy):
    def expand(_, max_tokens):
        return Step("x", tokens=min(7, max_tokens))

    expand.closing_tokens, expand.close = 5, lambda _: Step("!", is_answer=True, tokens=5)
    found = search(expand, lambda _: 0.5, budget, policy)
    assert (found.answer, found.tokens) == (
        "x" * (max(n.depth for n in found.nodes) - 1) + "!",
        budget,
    )
    assert search(expand, lambda _: 0.5, budget, policy, reserve=0).answer is None


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ("42} and so on", "42"),
        ("\\frac{1}{2}}.", "\\frac{1}{2}"),
        ("7\nStep", "7"),
        ("{{3", "3"),
        (" ", None),
    ],
)
def test_a_demanded_answer_is_read_from_its_box(written, answer):
    step = _closed(written, 9, None)
    assert (boxed(step.text), step.is_answer) == (answer, answer is not None)


def test_a_reserve_finishes_an_answer():
    assert all(simulate(seed, 200, reserve=0).answer is None for seed in range(10))
    assert all(len(simulate(seed, 200, reserve=130).answer) == 8 for seed in range(10))


@pytest.mark.parametrize(
    ("step", "score", "message"),
    [
        (Step("", [0] * 11), 1, "spent 11 tokens, where max_tokens was 10"),
        ("text", 1, "should give a Step"),
        (Step(""), -3.2, "from 0 to 1"),
        (Step(""), math.nan, "from 0 to 1"),
    ],
)
def test_a_faulty_expander_or_scorer_is_named(step, score, message):
    with pytest.raises(RunError, match=message):
        search(lambda *_: step, lambda _: score, 10)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_model_generates_what_is_charged_and_every_step_follows_its_path(name, monkeypatch):
    model, drawn, draw = language_model(name), [], Generator._draw
    monkeypatch.setattr(
        Generator, "_draw", lambda s, rows: drawn.append(len(rows)) or draw(s, rows)
    )
    found = solve(model, "Why?", 27, step_tokens=4, instruction="", reserve=0)
    assert sum(drawn) == found.tokens == 27
    assert max(drawn) == 2  # siblings share a batch
    prompt = model.encode(prompt_for(model, "Why?", ""))
    for node in (each for each in found.nodes if not each.step.ended):
        ids = [token for step in node.path for token in step.token_ids]
        own = log_probs(model, prompt + ids)[-len(ids) :]
        assert node.score == pytest.approx(float(own.mean().exp()), rel=1e-3)


def scripted(monkeypatch, text, **changes):
    """Steps of a model that writes the text, and then ends."""
    model = language_model("llama", **changes)
    script = iter([*model.plain(text), *[1] * 9])
    monkeypatch.setattr(Generator, "_draw", lambda *_: torch.tensor([next(script)]))
    return ModelSteps(model, "Step 1:", Sampling(1, 1, 99, 0))


def test_steps_end_before_a_new_one_and_a_cut_one_is_no_answer(monkeypatch):
    expand, path = scripted(monkeypatch, " caf\xe9\nStep 2: \\boxed{4}\nStep 3: 5"), []
    for most in (99, 13, 99, 99):
        path.append(expand(path, most))
    assert [(step.text, step.is_answer, step.cost) for step in path] == [
        (" caf\xe9\nStep", False, 11),
        (" 2: \\boxed{4}", False, 13),
        ("\nStep", True, 5),
        (RETHINK + " 3: 5", True, len(RETHINK) + 6),
    ]
    assert 1 not in path[-1].token_ids


def test_a_model_that_rambles_is_asked_for_its_answer_after_its_own_steps(monkeypatch):
    expand, prefixes, generate = scripted(monkeypatch, "a" * 9 + "42} so"), [], Generator.__call__
    monkeypatch.setattr(
        Generator, "__call__", lambda s, *given: prefixes.append(given[0]) or generate(s, *given)
    )
    found = search(expand, lambda _: 0.5, 9 + expand.closing_tokens)
    assert (found.answer, found.tokens) == ("a" * 9 + CLOSE + "42}", 9 + len(CLOSE) + 3)
    assert expand._model.decode(prefixes[-1]).endswith("Step 1:" + "a" * 9 + CLOSE)


def test_a_path_ends_where_the_context_does_and_a_longer_prompt_is_refused(monkeypatch):
    step = scripted(monkeypatch, "a" * 40, max_position_embeddings=20)([], 99)
    assert (step.cost, step.ended, step.is_answer) == (13, True, False)
    with pytest.raises(InputError, match="reads at most 1,024"):
        solve(language_model("gpt2"), "a" * 1024, 10)


@pytest.mark.parametrize("budget", [1, 45, 150])
def test_a_server_is_never_asked_for_more_than_is_left(budget, monkeypatch):
    monkeypatch.setenv("FEDLAB_API_KEY", "secret")
    with server(solver) as (url, requests):
        found = solve(
            Server(url, "m"), "Sum?", budget, lambda _, text: float("234" in text), reserve=0
        )
    spent = np.cumsum([0, *(min(10, each["max_tokens"]) for each in requests)])
    assert spent[-1] == found.tokens == budget
    assert (spent[:-1] + [each["max_tokens"] for each in requests] <= budget).all()
    assert found.answer == (" Add.\nStep 2: \\boxed{1,234}" if budget > 1 else None)
    assert requests[0]["prompt"] == f"Q: {INSTRUCTION}\n\nSum?\nA: Step 1:"
    assert {(each["route"], each["key"]) for each in requests} == {
        ("/v1/completions", "Bearer secret")
    }
    assert len({each["seed"] for each in requests}) == len(requests)


def test_a_path_beyond_the_servers_context_ends_and_the_search_goes_on():
    def cramped(body):
        return (400, "maximum context length") if "Add" in body["prompt"] else solver(body)

    with server(cramped) as (url, _):
        found = solve(Server(url, "m"), "Sum?", 50, step_tokens=10, reserve=0)
        closed = solve(Server(url, "m"), "Sum?", 60, step_tokens=10)
        with pytest.raises(RunError, match="maximum context length"):
            solve(Server(url, "m"), "Add?", 50)
    assert (found.tokens, found.answer, found.nodes[2].step.ended) == (50, None, True)
    assert (closed.answer.endswith(CLOSE + "Add.}"), closed.tokens <= 60) == (True, True)


def test_a_servers_confidence_and_its_faults(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    plain = {"choices": [{"text": "a"}], "usage": {"completion_tokens": 3}}
    replies = [(503, {}), None, (200, plain), (200, plain), (200, {"choices": []}), (404, "no m")]
    with server(lambda body: replies.pop(0) or solver(body)) as (url, _):
        assert solve(Server(url, "m"), "?", 5).nodes[0].score == pytest.approx(math.exp(-0.5))
        for budget, message in ((2, "spent 3"), (3, "needs a scorer"), (3, "usage"), (3, "404")):
            with pytest.raises(RunError, match=message):
                solve(Server(url, "m"), "?", budget)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(RunError, match="No completion from"):
            solve(Server(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", "m"), "?", 5)


@pytest.mark.parametrize("labels", [1, 2])
def test_a_reward_model_gives_its_probability(labels):
    import transformers

    config = tiny_models.text_config("llama", num_labels=labels)
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    model.save_pretrained("reward")
    (tokenizer := tiny_models.byte_tokenizer()).save_pretrained("reward")
    logits = model(torch.tensor([tokenizer.encode("Sum?Four")])).logits[0].tolist()
    odds = logits[0] if labels == 1 else logits[1] - logits[0]
    assert RewardModel("reward")("Sum?", "Four") == pytest.approx(1 / (1 + math.exp(-odds)))
    with pytest.warns(UserWarning, match="sigmoid is flat"):
        assert RewardModel("reward", offset=odds - 50, scale=2)("Sum?", "Four") < 1
