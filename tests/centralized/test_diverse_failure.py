import math
from collections import Counter
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from centralized.diverse_failure import (
    AntiVoteReward,
    DiverseFailureReward,
    Refined,
    anti_vote,
    evaluate,
    extract_answer,
    extract_mistake,
    majority_vote,
    refine,
    score_answers,
    solve,
    train,
    vote_accuracy,
)
from centralized.diverse_failure.answers import gold_answer
from centralized.training import Policy, Sample, trl_private
from experiments.recipes.post_training.words import word_policy
from fedlab import InputError
from tests.helpers import gap
from tests.two_processes import TWO_PROCESSES, in_two_processes


def win(answers, against=(), beta=0):
    """By the definition. 0 is right."""
    scores = {
        a: answers.count(a) - beta * sum(anti == a != own for own, anti in zip(answers, against))
        for a in set(answers) - {None}
    }
    top = [a for a in scores if scores[a] == max(scores.values())]
    return (0 in top) / max(len(top), 1)


def paid(reward, texts, **columns):
    return reward(["?"] * len(texts), texts, ["7"] * len(texts), **columns)


@pytest.mark.parametrize(
    ("solution", "answer", "mistake"),
    [
        ("So 2 * 500 = 1,000.", "1000", None),
        ("\\boxed{1000.0}\nCommon mistake: \\boxed{$500}", "1000", "500"),
        ("**Common mistake:** forgetting the 2 gives 9\r\nIt is 18 eggs", "18", "9"),
        ("7 common mistake: 12", "7", "12"),
        ("3 + 4 = <<3+4=7>>7\n#### 7\nAsk me 2 more!", "7", None),
        ("#### Step 1\nIt is 5", "5", None),
        ("Of 3 ways:\n**Final Answer:** (B)\nThe most common mistake: C", "b", "c"),
        ("Answer: she has 12 left after day one", "12", None),
        ("A: 0.5", "1/2", None),
        ("<answer>New York</answer> in 1990", "newyork", None),
        ("<think>5, or 6", None, None),
        ("2 * 9\n**Final Answer:**\n\\[\n18\n\\]", "18", None),
        ("Answer: \\(18\\)\nCommon mistake: 26 (forgetting the 4 muffins)", "18", "26"),
        ("Answer: **18** eggs\nCommon mistake: 26, from adding 4", "18", "26"),
        ("Answer: 18 (9 eggs x 2)", "18", None),
        ("Answer: 9 and 9 make 18", "18", None),
        ("Answer: 2**3", "2**3", None),
        ("The answer is $-\\frac{3}{4}$.", "-3/4", None),
        ("<answer>The answer is 18</answer>", "18", None),
        ("<answer>Apollo 11</answer>", "apollo11", None),
        ("Here is the answer:\n1. She has 16 eggs\nShe makes 18 dollars.", "18", None),
        ("\\boxed{18}\nCommon mistake:\n\\[\n\\boxed{26}\n\\]", "18", "26"),
        ("\\boxed{18}\nA common mistake is \\boxed{26}", "18", "26"),
        ("A common mistake is to add 4, but it is \\boxed{18}", "18", None),
        ("No idea.\nCommon mistake: 4", None, "4"),
    ],
)
def test_the_answer_and_the_anti_vote_are_told_apart(solution, answer, mistake):
    assert (extract_answer(solution), extract_mistake(solution)) == (answer, mistake)


@pytest.mark.parametrize(
    "gold",
    [
        18,
        18.0,
        "$18",
        "1.8e+01",
        "So 9*2 = 18. The answer is 18.",
        "9 * 2\n#### 18",
        "16 - 7\nA: 18",
        r"\boxed{18}",
    ],
)
def test_a_data_sets_answer_may_be_a_solution(gold):
    assert gold_answer(gold) == "18"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("#DIV/0!", "should hold an answer"),
        ("2,5", "decimal comma"),
        ("1.234", "group its thousands"),
        ("1 234", "group its thousands"),
        ("She sells nine eggs at two dollars, and so she makes 18.", "looks like a solution"),
    ],
)
def test_a_right_answer_that_nothing_could_match_is_refused(cell, message):
    Path("sums.csv").write_text(f"question;answer\nOne?;1\nTwo?;{cell}\n")
    with pytest.raises(InputError, match=f"row 3.*{message}"):
        evaluate(None, "sums.csv")


def test_votes_count_canonical_answers_and_a_tie_goes_to_the_first():
    assert majority_vote(["5", "5", "1,000", 1000.0, "$1000", None, None, "", np.nan]) == "1000"
    assert [majority_vote(order) for order in ([1, 2], [2, 1], [None], [])] == [
        "1",
        "2",
        None,
        None,
    ]
    assert anti_vote([5, 5, 5, 7, 7], [None, 5, 9, 5, "5.0"], anti_weight=0.75) == "7"
    assert anti_vote([5, 5, 7], [5, 5, None], anti_weight=9) == "5"
    assert anti_vote([5, 7], [7, 5], anti_weight=9) == "5"  # and never an answer that no one gave
    with pytest.raises(InputError, match="2 answers and 1 anti-votes"):
        anti_vote([5, 7], [7])


@given(st.lists(st.integers(0, 5), min_size=1, max_size=4).filter(any), st.integers(1, 5))
def test_the_exact_accuracy_of_a_vote_equals_enumeration(weights, k):
    chances = np.array(weights) / sum(weights)
    groups = product(range(len(weights)), repeat=k)
    exact = sum(chances[list(group)].prod() * win(group) for group in groups)
    assert vote_accuracy(chances, k) == pytest.approx(exact, abs=1e-12)


def test_the_exact_accuracy_of_large_votes():
    assert vote_accuracy([0.48, 0.52], 201) == pytest.approx(stats.binom.sf(100, 201, 0.48))
    assert vote_accuracy([1 / 30] * 30, 24) == pytest.approx(1 / 30)
    with pytest.raises(InputError, match="sum to 1"):
        vote_accuracy([0.3, 0.3], 3)


ANSWER = st.sampled_from([0, 1, 2, 3, None])


@given(st.lists(st.tuples(ANSWER, ANSWER), min_size=4, max_size=7), st.integers(1, 4))
def test_the_scores_are_means_over_all_subsets(samples, k):
    answers, against = zip(*samples)
    scores = score_answers([answers], [0], k, anti_answers=[against], anti_weight=0.75)
    subsets = [tuple(zip(*subset)) for subset in combinations(samples, k)]
    assert scores.majority == pytest.approx(np.mean([win(own) for own, _ in subsets]))
    assert scores.anti_vote == pytest.approx(np.mean([win(*pair, 0.75) for pair in subsets]))
    assert scores.pass_at_k == pytest.approx(np.mean([0 in own for own, _ in subsets]))
    pairs = [a == b for a, b in combinations(filter(None, answers), 2)]
    assert scores.collision == pytest.approx(np.mean(pairs) if pairs else math.nan, nan_ok=True)
    assert scores.pass_at_1 == answers.count(0) / len(answers)


def test_the_rewards_by_hand():
    texts = ["7", "5", "5.0", "It is $5", "9", "no idea"]
    reward = DiverseFailureReward(alpha=2, group_size=6)
    assert paid(reward, texts) == pytest.approx([1, -0.8, -0.8, -0.8, 0, -2])
    ended = [False, False, True, True, True, True]
    assert paid(reward, texts, ended=ended) == pytest.approx([-2, -2, -0.4, -0.4, 0, -2])
    halves = DiverseFailureReward(group_size=3)  # one prompt twice makes two groups
    assert paid(halves, texts) == [1, -0.5, -0.5, 0, 0, -1]
    votes = DiverseFailureReward(mode="vote", group_size=5)
    assert paid(votes, [*"77559"]) == [0.5, 0.5, -0.5, -0.5, 0]
    pairs = ["75", "55", "57", "59", "95", "73"]
    named = [f"{answer}\nCommon mistake: {mistake}" for answer, mistake in pairs]
    assert paid(AntiVoteReward(group_size=7), [*named, "7"]) == [0.5, 0, -0.5, 0, 0.5, 0, 0]


def test_answers_can_have_a_form_of_your_own():
    own = AntiVoteReward(lambda text: text[0], lambda text: text[1], bonus=2, group_size=3)
    assert paid(own, ["75", "57", "51"]) == [2, -2, 0]
    asked, replies = [], iter(["a1", "b2", "b3"])
    found = refine(
        lambda prompt: asked.append(prompt) or next(replies),
        "Why?",
        rounds=9,
        extract=lambda text: text[0],
        feedback=None,
    )
    assert (found.answer, asked) == ("b", ["Why?"] * 3)


def test_what_would_give_wrong_rewards_is_refused():
    votes = DiverseFailureReward(mode="vote", group_size=3)
    data = [{"question": "a", "answer": 7}]
    for call, message in [
        (lambda: DiverseFailureReward(group_size=2), "at least 3"),
        (lambda: DiverseFailureReward(mode="votes"), "Bad value for mode"),
        (lambda: paid(DiverseFailureReward(), [*"1234"]), "runs of 8"),
        (lambda: votes([*"aab"], [*"123"], [7] * 3), "runs of 3"),
        (lambda: paid(votes, [*"123"], trainer_state=None), "biases mode vote"),
        (lambda: train("none", data, "out", mode="vote", trl={"scale_rewards": "group"}), "fixed"),
        (lambda: score_answers([[1, 2]], [1], 3), "only 2 samples"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_refinement_shows_the_last_attempt_and_stops_at_agreement():
    asked, replies = [], iter(["{0} 5", "hm", "hm", "7", "7.0", "9"])
    found = refine(lambda prompt: asked.append(prompt) or next(replies), "Why?", rounds=9)
    assert found == Refined("7", ["{0} 5", "hm", "hm", "7", "7.0"])
    assert asked[0] == "Why?"
    assert asked[1].startswith("Why?\n\nAn earlier attempt:\n{0} 5\n\n")
    replies = iter(["5", "hm"])
    assert refine(lambda _: next(replies), "Why?", rounds=1).answer == "5"


class Misled(Policy):
    """Wrong by a narrow lead, and aware of that error if it is asked."""

    def __init__(self):
        pass

    def prompt(self, question):
        return question

    def sample(self, rows, count, **_):
        ending = "\nCommon mistake: 5" * ("Common mistake:" in rows[0]["prompt"])
        return [[Sample(a + ending, [], n < 7) for n, a in enumerate("555577777")] for _ in rows]


def test_anti_votes_go_from_the_prompt_to_the_vote_and_a_cut_sample_casts_none():
    assert [solve(Misled(), "?", anti_votes=asks) for asks in (False, True)] == ["5", "7"]
    scores = evaluate(Misled(), [{"question": "?", "answer": 7}], anti_votes=True)
    assert (scores.majority, scores.anti_vote, scores.unparsed) == pytest.approx((0, 1, 2 / 9))


def advantages_in_training(mode, out):
    """This process's answers and advantages. Three groups of 4 are cut 6 + 6 by two."""
    policy, seen = word_policy([*"abc012"], 8, 0), []
    policy.model.generation_config.eos_token_id = list(range(10))  # one token is a whole answer
    score = trl_private.GRPO._generate_and_score_completions

    def watched(trainer, inputs):
        batch = score(trainer, inputs)
        words = policy.tokenizer.convert_ids_to_tokens(batch["completion_ids"][:, 0].tolist())
        seen.append(
            ([int(w) if w.isdigit() else None for w in words], batch["advantages"].tolist())
        )
        return batch

    data, small = [{"question": q, "answer": 0} for q in "abc"], {"prompts": 3, "max_tokens": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trl_private.GRPO, "_generate_and_score_completions", watched)
        train(policy, data, out, mode=mode, instruction="", steps=6, group_size=4, **small)
    return seen, policy.model.state_dict()


def expected_advantages(mode, group):
    if mode == "vote":
        return [win(group) - win(group[:n] + group[n + 1 :]) for n in range(4)]
    counts = Counter(group)
    rewards = np.array([{0: 1, None: -1}.get(a, (1 - counts[a]) / 3) for a in group])
    return rewards - rewards.mean()


@TWO_PROCESSES
@pytest.mark.parametrize("mode", ["collision", "vote"])
def test_a_group_that_spans_two_processes_gets_its_advantages(mode):
    (first, weights), (second, others) = in_two_processes(advantages_in_training, mode, "out")
    cut = []
    for (answers, advantages), (more, rest) in zip(first, second, strict=True):
        assert len(answers) == len(more) == 6
        expected = [expected_advantages(mode, (answers + more)[n : n + 4]) for n in (0, 4, 8)]
        assert advantages + rest == pytest.approx(np.ravel(expected), abs=1e-6)
        cut.append(np.abs(expected[1]).max())
    assert max(cut) > 0
    assert gap(weights, others) == 0
