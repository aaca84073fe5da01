"""Claims about votes, about the rewards that serve them, and about training with those."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count, product
from typing import Any

import numpy as np

from centralized.diverse_failure import (
    AntiVoteReward,
    DiverseFailureReward,
    evaluate,
    extract_answer,
    refine,
    train,
    vote_accuracy,
)
from centralized.diverse_failure.problems import rows_of
from centralized.diverse_failure.voting import leaders
from centralized.training import Policy
from centralized.training.settings import GroupSettings
from centralized.training.trainers import grpo
from experiments.recipes.diverse_failure.planted import REQUEST, PlantedMisconception
from experiments.recipes.diverse_failure.recipe import DiverseFailure
from fedlab.config.schema import Count, Positive, Seed
from fedlab.verify import Evidence, claim, main

_DEFAULTS = DiverseFailure.planted
_RATE = _DEFAULTS["learning_rate"]


def _policies(seed: int, number: int, answers: int = 5) -> Any:
    """Chances of the answers 0, 1, ..., of which 0 is right."""
    return np.random.default_rng(seed).dirichlet(np.ones(answers), number)


def _groups(chances: Any, size: int) -> Iterator[tuple[list[int], float]]:
    for group in product(range(len(chances)), repeat=size):
        yield list(group), chances[list(group)].prod()


def _paid(reward: DiverseFailureReward, group: list[int]) -> Any:
    return np.array(reward(["?"] * len(group), list(map(str, group)), [0] * len(group)))


def _update(chances: Any, size: int, advantages: Callable[[list[int]], Any]) -> Any:
    """The expectation of sum_i A_i grad log pi(y_i), in the logits."""
    scores = np.eye(len(chances)) - chances
    return sum(w * advantages(group) @ scores[group] for group, w in _groups(chances, size))


def _gradient(value: Callable[[Any], float], chances: Any, step: float = 1e-5) -> Any:
    def moved(by: Any) -> float:
        return value(chances * np.exp(by) / (chances @ np.exp(by)))

    return np.array([moved(by) - moved(-by) for by in step * np.eye(len(chances))]) / (2 * step)


def _shared(chances: Any) -> Any:
    """Q, the chance that two samples give the same wrong answer."""
    return (chances[..., 1:] ** 2).sum(-1)


@claim("theorem")
def reward_orders_votes_of_three(seed: Seed = 0) -> Evidence:
    """With p the chance of the right answer, a vote of 3 is right with chance p (1 + p - p^2 - Q),
    and the mean reward is p - Q. So at equal p they order policies alike.
    """

    def gaps(alpha: float) -> Iterator[float]:
        reward = DiverseFailureReward(alpha=alpha, group_size=3)
        for chances in _policies(seed, 4, 3):
            mean = sum(w * _paid(reward, group).mean() for group, w in _groups(chances, 3))
            yield abs(vote_accuracy(chances, 3) - chances[0] * (1 - chances[0] ** 2 + mean))

    return Evidence(
        "difference",
        list(gaps(1)),
        high=1e-12,
        control=min(gaps(0)),
        control_name="the reward for being right",
    )


@claim("theorem")
def spreading_errors_never_hurts(seed: Seed = 0, trials: Count = 40) -> Evidence:
    """Moving some chance from a likelier wrong answer towards a rarer one never lowers a vote."""
    rng, sizes = np.random.default_rng([seed, 1]), (5, 9)
    gains = np.zeros((2, len(sizes), trials))
    for trial, before in enumerate(_policies(seed, trials)):
        rarer, likelier = sorted(rng.choice([1, 2, 3, 4], 2, replace=False), key=before.item)
        share, votes = rng.random() / 2, [vote_accuracy(before, k) for k in sizes]
        for own, source in zip(gains, (likelier, 0)):
            after, moved = before.copy(), share * max(0, before[source] - before[rarer])
            after[[rarer, source]] += moved, -moved
            own[:, trial] = np.subtract([vote_accuracy(after, k) for k in sizes], votes)
    return Evidence(
        "least gain",
        gains[0].min(1),
        low=-1e-12,
        control=gains[1].min(1),
        control_name="spreading the right answer's chance",
        at=sizes,
    )


@claim("observation")
def reward_can_misorder_larger_votes(seed: Seed = 0, policies: Count = 200) -> Evidence:
    """The share of pairs of random policies that the mean collision reward orders otherwise than
    a vote of 9 does. It is not zero, so that reward is no exact stand-in for the vote.
    """
    chances = _policies(seed, policies)
    votes, pairs = (
        np.array([vote_accuracy(own, 9) for own in chances]),
        np.triu_indices(policies, 1),
    )

    def misordered(scores: Any) -> float:
        return np.mean(
            (np.subtract.outer(scores, scores) * np.subtract.outer(votes, votes))[pairs] < 0
        )

    return Evidence(
        "share of pairs",
        misordered(chances[:, 0] - _shared(chances)),
        control=misordered(chances[:, 0]),
        control_name="the reward for being right",
    )


@claim("theorem")
def vote_mode_follows_the_votes_gradient(seed: Seed = 0, group: Count = 4) -> Evidence:
    """With the rewards of mode vote as advantages, the expected update is the gradient of the
    accuracy of the group's vote.
    """
    (chances,) = _policies(seed, 1, 3)
    exact = _gradient(lambda own: vote_accuracy(own, group), chances)
    reward = DiverseFailureReward(mode="vote", group_size=group)
    errors = [
        np.abs(_update(chances, group, advantages) - exact).max()
        for advantages in (
            lambda g: _paid(reward, g),
            lambda g: np.equal(g, 0) / group,
            lambda g: _paid(reward, g) - _paid(reward, g).mean(),
        )
    ]
    return Evidence(
        "error",
        errors[0],
        high=1e-8,
        control=min(errors[1:]),
        control_name="the reward for being right, or the group's mean taken off",
    )


@claim("theorem")
def collision_mode_has_its_gradient(seed: Seed = 0, alpha: Positive = 2) -> Evidence:
    """With the group's mean taken off, the expected update for each of G samples is
    (G - 1) / G grad p - alpha (G - 2) / (2 G) grad Q. So a pair learns no diversity.
    """
    (chances,), sizes = _policies(seed, 1, 3), (3, 4)
    right, shared = _gradient(lambda own: own[0], chances), _gradient(_shared, chances)

    def errors(size: int) -> tuple[float, float]:
        reward = DiverseFailureReward(alpha=alpha, group_size=size)
        found = _update(chances, size, lambda g: (r := _paid(reward, g)) - r.mean()) / size
        pull = found - (size - 1) / size * right
        return np.abs(pull + alpha * (size - 2) / (2 * size) * shared).max(), np.abs(pull).max()

    ours, plain = zip(*map(errors, sizes))
    return Evidence(
        "error",
        ours,
        high=1e-8,
        control=min(plain),
        control_name="the update of a pair, without Q",
        at=sizes,
    )


@claim("theorem")
def votes_converge_if_the_right_answer_leads(seed: Seed = 0, k: Count = 61) -> Evidence:
    """If p exceeds each wrong answer's chance p_w, a vote of K errs with chance at most
    sum_w exp(-K (sqrt p - sqrt p_w)^2).
    """

    def excess(chances: Any) -> float:
        bound = np.exp(-k * (np.sqrt(chances[0]) - np.sqrt(chances[1:])) ** 2).sum()
        return 1 - vote_accuracy(chances, k) - bound

    leading = -np.sort(-_policies(seed, 5, 3))
    return Evidence(
        "error minus its bound",
        [excess(own) for own in leading],
        high=1e-12,
        control=excess(np.array([0.25, 0.7, 0.05])),
        control_name="a wrong answer leads",
    )


@claim("theorem")
def refinement_equals_a_vote_of_three(seed: Seed = 0) -> Evidence:
    """If its attempts are independent, two rounds of refinement are as accurate as a vote of 3."""

    def accuracy(chances: Any) -> float:
        def is_right(attempts: Iterator[str]) -> bool:
            return refine(lambda _: next(attempts), "?", 2).answer == "0"

        return sum(w * is_right(map(str, group)) for group, w in _groups(chances, 3))

    policies = _policies(seed, 4, 4)
    votes = np.array([vote_accuracy(own, 3) for own in policies])
    banned = policies[:, 0] * (1 + (policies[:, 1:] / (1 - policies[:, 1:])).sum(1))
    return Evidence(
        "difference",
        np.abs([accuracy(own) for own in policies] - votes),
        high=1e-12,
        control=np.abs(banned - votes).min(),
        control_name="an oracle bans the first wrong answer",
    )


@claim("empirical")
def anti_votes_overturn_a_shared_error(seed: Seed = 0, repeats: Count = 300) -> Evidence:
    """A large vote with anti-votes goes to the highest p - beta q, where q is the chance of an
    anti-vote that counts. With p = (0.35; 0.45, 0.2) and 80% of the anti-votes on the leading
    error, 401 samples are right at least 9 times in 10.
    """
    rng = np.random.default_rng(seed)

    def accuracy(votes: list[float], against: list[float], beta: float) -> float:
        drawn = (rng.choice(3, (repeats, 401), p=own).tolist() for own in (votes, against))
        return sum(leaders(own, anti, beta)[0] == 0 for own, anti in zip(*drawn)) / repeats

    helpful = [0.35, 0.45, 0.2], [0.1, 0.8, 0.1]
    return Evidence(
        "accuracy",
        accuracy(*helpful, 0.5),
        low=0.9,
        control=max(accuracy(*helpful, 0), accuracy([0.45, 0.35, 0.2], [0.8, 0.1, 0.1], 0.5)),
        control_name="a plain vote, or anti-votes on the right answer",
    )


@cache
def _start(seed: int) -> tuple[PlantedMisconception, Policy]:
    task = PlantedMisconception(seed)
    return task, task.start()


def _trained(seed: int, policy: Policy, **changes: Any) -> Policy:
    keys = ("steps", "prompts", "group_size", "batch_size", "learning_rate", "max_tokens")
    data = [problem._asdict() for problem in _start(seed)[0].train]
    with tempfile.TemporaryDirectory() as out:
        settings = {key: _DEFAULTS[key] for key in keys} | changes
        return train(policy, data, out, instruction="", seed=seed, **settings).policy


def _scores(seed: int, policy: Policy, anti_votes: bool = False) -> Any:
    data, most = [problem._asdict() for problem in _start(seed)[0].test], _DEFAULTS["max_tokens"]
    options: dict[str, Any] = {"anti_votes": anti_votes, "instruction": REQUEST * anti_votes}
    return evaluate(
        policy, data, samples=512, max_tokens=most, batch_size=2048, seed=seed, **options
    )


@cache
def _pair(seed: int, rate: float) -> list[Any]:
    """The scores with alpha 1, with alpha 0, and at the start."""
    start = _start(seed)[1]
    ours, plain = (
        _trained(seed, copy.deepcopy(start), alpha=a, learning_rate=rate) for a in (1, 0)
    )
    return [_scores(seed, policy) for policy in (ours, plain, start)]


def _gains(figure: str, seed: int, repeats: int, rate: float, arm: int = 0) -> Any:
    """Return each seed's gain over alpha 0."""
    pairs = [_pair(seed + repeat, rate) for repeat in range(repeats)]
    return np.array([getattr(pair[arm], figure) - getattr(pair[1], figure) for pair in pairs])


@claim("empirical")
def fewer_errors_are_shared(seed: Seed = 0, repeats: Count = 3, rate: Positive = _RATE) -> Evidence:
    """On the planted misconception, errors on unseen problems agree less often with alpha 1 than
    with alpha 0, for every seed.
    """
    return Evidence(
        "collision minus alpha 0's",
        _gains("collision", seed, repeats, rate),
        high=-1e-9,
        control=_gains("collision", seed, repeats, rate, 2).min(),
        control_name="the start",
    )


@claim("empirical")
def the_vote_gains_a_point(seed: Seed = 0, repeats: Count = 3, rate: Positive = _RATE) -> Evidence:
    """In the same runs, a vote of 9 is on average at least 1 point more accurate."""
    return Evidence(
        "maj@9 minus alpha 0's",
        _gains("majority", seed, repeats, rate).mean(),
        low=0.01,
        control=_gains("majority", seed, repeats, rate, 2).mean(),
        control_name="the start",
    )


@claim("empirical")
def one_sample_is_no_worse(seed: Seed = 0, repeats: Count = 3, rate: Positive = _RATE) -> Evidence:
    """In the same runs, pass@1 is at most 1 point lower, for every seed."""
    return Evidence(
        "pass@1 minus alpha 0's",
        _gains("pass_at_1", seed, repeats, rate),
        low=-0.01,
        control=_gains("pass_at_1", seed, repeats, rate, 2).max(),
        control_name="the start",
    )


def _plain_path(seed: int) -> Any:
    """Those of alpha 0 before each step, of half as many steps again."""
    policy, path, size = (
        copy.deepcopy(_start(seed)[1]),
        [],
        _DEFAULTS["prompts"] * _DEFAULTS["group_size"],
    )
    calls = count()

    def watching(solution: str) -> str | None:
        if next(calls) % size == 0:
            path.append(_start(seed)[0].exact_scores(policy))
        return extract_answer(solution)

    _trained(seed, policy, alpha=0, extract=watching, steps=3 * _DEFAULTS["steps"] // 2)
    return np.array(path)


@claim("observation")
def gain_at_equal_accuracy(seed: Seed = 0, repeats: Count = 3) -> Evidence:
    """The gain in maj@9 over alpha 0 stopped at the same pass@1, free of sampling noise."""
    matched, plain = [], []
    for own in range(seed, seed + repeats):
        single, vote = _start(own)[0].exact_scores(_trained(own, copy.deepcopy(_start(own)[1])))
        path = _plain_path(own)
        singles, votes = path[path[:, 0].argsort()].T
        matched.append(vote - np.interp(single, singles, votes, np.nan, np.nan))
        plain.append(vote - path[_DEFAULTS["steps"], 1])
    return Evidence("gain in maj@9", matched, control=plain, control_name="at equal steps")


@claim("empirical")
def anti_votes_are_learned(seed: Seed = 0, repeats: Count = 3, steps: Count = 40) -> Evidence:
    """After training on the anti-vote's reward alone, anti-votes raise a vote of 9 on unseen
    problems by at least 1 point, for every seed.
    """
    gains = []
    for own in range(seed, seed + repeats):
        task, start = _start(own)
        policy, keys = copy.deepcopy(start), ("prompts", "batch_size", "max_tokens")
        shared = {key: _DEFAULTS[key] for key in keys}
        settings = GroupSettings(steps=steps, learning_rate=3e-4, seed=own, **shared)
        with tempfile.TemporaryDirectory() as out:
            rows = rows_of(policy, task.train, REQUEST)
            grpo(policy, rows, [AntiVoteReward()], out, settings, {"scale_rewards": "none"})
        scores = (_scores(own, each, anti_votes=True) for each in (policy, start))
        gains.append([each.anti_vote - each.majority for each in scores])
    after, before = zip(*gains)
    return Evidence(
        "gain of the vote", after, low=0.01, control=max(before), control_name="before training"
    )


if __name__ == "__main__":
    main(__file__)
