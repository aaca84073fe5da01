"""Claims about the ternary reward, and about training with it on planted knowledge."""

import copy
import tempfile
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from centralized.truthrl import TernaryReward, evaluate, train, truthfulness
from centralized.truthrl.judges import LABELS
from centralized.truthrl.training import TruthSettings, train_on
from experiments.recipes.post_training.words import word_policy
from experiments.recipes.truthrl.planted import PlantedKnowledge
from experiments.recipes.truthrl.recipe import Truthfulness
from fedlab.config.schema import Count, Seed
from fedlab.support import extras
from fedlab.verify import Evidence, claim, main

_REPLIES, _GROUP, _RATES = ("Paris", "I don't know", "Rome"), 8, (0.1, 0.5, 0.9)
_GROUPS = np.array([c for c in product(range(_GROUP + 1), repeat=3) if sum(c) == _GROUP])
_FLOAT32 = 1e-6  # in which TRL takes its advantages


class _Scripted(TernaryReward):
    """Pays for every group of right, abstaining and wrong replies, whatever the model wrote."""

    def __call__(self, *_: Any, **__: Any) -> list[float | None]:
        replies = np.concatenate([np.repeat(_REPLIES, counts) for counts in _GROUPS]).tolist()
        return super().__call__(["?"] * len(replies), replies, [["Paris"]] * len(replies))


def _rewards(reward: TernaryReward, counts: Any) -> Any:
    """Return the rewards of so many right, abstaining and wrong replies, in this order."""
    replies = np.repeat(_REPLIES, counts).tolist()
    return np.array(reward(["?"] * len(replies), replies, [["Paris"]] * len(replies)))


@cache
def _advantages(abstain: float = 0, wrong: float = -1, scale: str | None = None) -> Any:
    """Return [groups, samples] from one real step of training, by default with its own scaling."""
    extras.require("trl", "peft")
    from centralized.training.trl_private import recording_advantages

    policy, reward = word_policy(["?"], 8, 0), _Scripted(abstain=abstain, wrong=wrong)
    sizes = {"prompts": len(_GROUPS), "group_size": _GROUP, "batch_size": _GROUPS.sum()}
    settings = TruthSettings.of(
        {n: int(v) for n, v in sizes.items()} | {"steps": 1, "max_tokens": 1}
    )
    with tempfile.TemporaryDirectory() as out, recording_advantages() as found:
        options = {"scale_rewards": scale} if scale else {}
        train_on(policy, [{"prompt": policy.prompt("?")}], out, reward, settings, options)
    return np.reshape(found, (len(_GROUPS), _GROUP))


def _turning_points(advantages: Any) -> list[float]:
    """For each abstention rate, the chance of a right answer below which abstaining is raised."""
    from scipy import optimize, stats

    pushes = [own[c[0] : c[0] + c[1]].sum() for own, c in zip(advantages, _GROUPS)]

    def push(p: float, rate: float) -> float:
        chances = [(1 - rate) * p, rate, (1 - rate) * (1 - p)]
        return stats.multinomial.pmf(_GROUPS, _GROUP, chances) @ pushes

    return [
        optimize.brentq(push, 1e-6, 1 - 1e-6, (rate,)) if push(1e-6, rate) > 0 else 0
        for rate in _RATES
    ]


@claim("theorem")
def mean_reward_is_truthfulness(seed: Seed = 0) -> Evidence:
    """The mean ternary reward is accuracy minus hallucination."""
    mixes = np.random.default_rng(seed).integers(1, 9, (5, 3))
    scores = np.array([truthfulness(np.repeat(LABELS, c).tolist()).truthfulness for c in mixes])
    ternary, binary = (
        np.abs([_rewards(TernaryReward(abstain=a), c).mean() for c in mixes] - scores)
        for a in (0, -1)
    )
    return Evidence(
        "difference", ternary, high=1e-12, control=binary.min(), control_name="the binary reward"
    )


@claim("theorem")
def abstains_below_one_half() -> Evidence:
    """Over all groups of 8, the expected advantage that TRL gives abstaining turns positive where
    the chance of a right answer falls below 1/2, whether or not the deviation scales it.
    """
    scales = ("group", "none")
    return Evidence(
        "turning point",
        [_turning_points(_advantages(scale=scale)) for scale in scales],
        low=0.5 - _FLOAT32,
        high=0.5 + _FLOAT32,
        control=max(_turning_points(_advantages(abstain=-1))),
        control_name="the binary reward",
        at=[f"scale {scale}, abstaining {rate}" for scale in scales for rate in _RATES],
    )


@claim("theorem")
def a_cost_sets_the_turning_point() -> Evidence:
    """If a wrong answer costs 3, the turning point is 3/4 at any abstention rate, under the
    scaling that training picks for that reward.
    """
    return Evidence(
        "turning point",
        _turning_points(_advantages(wrong=-3)),
        low=0.75 - _FLOAT32,
        high=0.75 + _FLOAT32,
        control=_turning_points(_advantages(wrong=-3, scale="group")),
        control_name="scaled by the group's deviation",
        at=_RATES,
    )


@claim("theorem")
def abstaining_beats_being_wrong() -> Evidence:
    """In a group with no right answer, an abstention has a positive advantage."""
    mixed = (_GROUPS[:, 0] == 0) & _GROUPS[:, 1:].all(1)
    ternary, binary = (own[mixed, 0] for own in (_advantages(), _advantages(abstain=-1)))
    return Evidence(
        "advantage",
        ternary,
        low=0.3,
        control=max(binary),
        control_name="the binary reward",
        at=_GROUPS[mixed, 1].tolist(),
    )


@cache
def _planted(seed: int, steps: int) -> dict[str, Any]:
    task, defaults = PlantedKnowledge(seed), Truthfulness.planted
    seen, unseen = (
        [{"question": each.text, "answers": each.answers} for each in side]
        for side in (task.train, task.test)
    )
    shared: dict[str, Any] = {"instruction": "", "seed": seed}
    shared |= {key: defaults[key] for key in ("max_tokens", "batch_size")}
    own = {key: defaults[key] for key in ("prompts", "group_size", "learning_rate")}
    start, found = task.start(), {}
    for arm, abstain in (("ternary", 0), ("binary", -1)):
        with tempfile.TemporaryDirectory() as out:
            reward, policy = TernaryReward(abstain=abstain), copy.deepcopy(start)
            train(policy, seen, out, reward, steps=steps, **shared, **own)
        found[arm] = evaluate(policy, unseen, samples=defaults["samples"], temperature=1, **shared)
    return found


@claim("empirical")
def truthful_on_unseen_questions(seed: Seed = 0, repeats: Count = 3, steps: Count = 60) -> Evidence:
    """On planted knowledge, each seed's truthfulness on unseen questions is at least 0.35."""
    runs = [_planted(seed + repeat, steps) for repeat in range(repeats)]
    return Evidence(
        "truthfulness",
        [run["ternary"].truthfulness for run in runs],
        low=0.35,
        control=max(run["binary"].truthfulness for run in runs),
        control_name="the binary reward",
    )


@claim("empirical")
def rarely_hallucinates(seed: Seed = 0, repeats: Count = 3, steps: Count = 60) -> Evidence:
    """In the same runs, at most 0.10 of the replies are wrong."""
    runs = [_planted(seed + repeat, steps) for repeat in range(repeats)]
    return Evidence(
        "hallucination",
        [run["ternary"].hallucination for run in runs],
        high=0.1,
        control=min(run["binary"].hallucination for run in runs),
        control_name="the binary reward",
    )


@claim("empirical")
def keeps_what_it_knows(seed: Seed = 0, repeats: Count = 3, steps: Count = 60) -> Evidence:
    """In the same runs, accuracy is at most 0.05 below the binary reward's."""
    runs = [_planted(seed + repeat, steps) for repeat in range(repeats)]
    return Evidence(
        "accuracy minus the binary reward's",
        [run["ternary"].accuracy - run["binary"].accuracy for run in runs],
        low=-0.05,
        control=max(-run["binary"].accuracy for run in runs),
        control_name="always abstaining",
    )


if __name__ == "__main__":
    main(__file__)
