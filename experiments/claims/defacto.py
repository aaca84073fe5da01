"""Claims about DeFacto's rewards, its masks, and what it learns on planted scenes."""

import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from centralized.defacto import (
    Evaluation,
    answer_reward,
    build_variants,
    evaluate,
    evidence_reward,
    format_reward,
    measure,
    train,
)
from centralized.defacto.boxes import agreement, area, matches
from centralized.defacto.photos import FILL
from centralized.defacto.responses import UNKNOWN, write_response
from centralized.defacto.variants import COUNTERFACTUAL, POSITIVE, RANDOM, VARIANTS
from centralized.training import Policy
from experiments.recipes.defacto import planted
from experiments.recipes.defacto.recipe import Grounding, Options
from experiments.recipes.defacto.scenes import Scenes
from fedlab.config.schema import Count, Seed
from fedlab.core.randomness import Stream
from fedlab.verify import Evidence, claim, main

_SIDE = 60


def _scene(rng: np.random.Generator) -> tuple[Any, list[list[int]], list[list[int]]]:
    """Noise that is nowhere the masks' grey, two boxes of evidence and three others, all apart."""
    corners = [(x, y) for x in (0, 20, 40) for y in (0, 20, 40)]
    boxes = [
        (np.tile(corner, 2) + np.r_[rng.integers(0, 6, 2), rng.integers(12, 21, 2)]).tolist()
        for corner in rng.permutation(corners)[:5]
    ]
    return rng.integers(0, 100, (_SIDE, _SIDE, 3), np.uint8), boxes[:2], boxes[2:]


def _rows(rng: np.random.Generator) -> list[dict[str, Any]]:
    pixels, evidence, others = _scene(rng)
    return build_variants(pixels, "Which?", "red", evidence, others, int(rng.integers(2**31)))


def _inside(boxes: Sequence[Sequence[int]]) -> Any:
    found = np.zeros((_SIDE, _SIDE), bool)
    for x1, y1, x2, y2 in boxes:
        found[y1:y2, x1:x2] = True
    return found


@claim("theorem")
def only_the_ideal_policy_earns_all(seed: Seed = 0) -> Evidence:
    """On the three variants the mean reward is 3 for the ideal policy, 2 for abstaining under any
    mask, 5/3 for always being right, and 1 for always abstaining.
    """
    rows = _rows(np.random.default_rng(seed))
    policies = {
        "ideal": [COUNTERFACTUAL],
        "any mask": [COUNTERFACTUAL, RANDOM],
        "never abstains": [],
        "always abstains": VARIANTS,
    }

    def reward(own: list[dict[str, Any]], silent: Sequence[str]) -> float:
        answered, abstained = (
            write_response(rows[0]["evidence"], "Red"),
            write_response([], UNKNOWN),
        )
        return measure(own, [abstained if r["variant"] in silent else answered for r in own]).reward

    exact = np.array([3, 2, 5 / 3, 1])
    return Evidence(
        "mean reward",
        [reward(rows, silent) for silent in policies.values()],
        low=exact - 1e-12,
        high=exact + 1e-12,
        control=[reward(rows[:2], silent) for silent in policies.values()],
        control_name="without the random variant, where abstaining under any mask is ideal",
        at=list(policies),
    )


@claim("theorem")
def citing_the_wrong_boxes_costs_two(seed: Seed = 0) -> Evidence:
    """A right answer that cites exactly the irrelevant boxes earns 2 less than one that cites the
    evidence.
    """
    row = _rows(np.random.default_rng(seed))[0]
    texts = [write_response(row[name], "red") for name in ("evidence", "others")]
    columns = {name: [value] * 2 for name, value in row.items()}

    def gap(*rewards: Callable[..., list[float]]) -> float:
        return -float(np.diff(np.sum([reward(texts, **columns) for reward in rewards], 0))[0])

    return Evidence(
        "difference in reward",
        gap(format_reward, answer_reward, evidence_reward),
        low=2 - 1e-12,
        high=2 + 1e-12,
        control=gap(format_reward, answer_reward),
        control_name="without the evidence reward",
    )


@claim("theorem")
def spare_boxes_lower_the_score(seed: Seed = 0) -> Evidence:
    """With both boxes of the evidence cited, k unmatched boxes bring S from 1 to 2 / (2 + k)."""
    _, evidence, others = _scene(np.random.default_rng(seed))
    counts = np.arange(len(others) + 1)
    cited = [others[:count] + evidence for count in counts]
    return Evidence(
        "S",
        [agreement(own, evidence) for own in cited],
        low=2 / (2 + counts) - 1e-12,
        high=2 / (2 + counts) + 1e-12,
        control=[sum(matches(own, evidence)) / len(evidence) for own in cited],
        control_name="divided by the size of the evidence alone",
        at=counts.tolist(),
    )


@claim("theorem")
def counterfactual_hides_all_the_evidence(seed: Seed = 0, scenes: Count = 20) -> Evidence:
    """The counterfactual does not change when the pixels of the evidence do, even when shrunk."""
    rng, changed = np.random.default_rng(seed), np.zeros((2, 3))
    for pixels, evidence, others in (_scene(rng) for _ in range(scenes)):
        repainted = np.where(_inside(evidence)[..., None], 255 - pixels, pixels)
        for index, side in enumerate((_SIDE, 37)):
            first, second = (
                np.array([row["image"] for row in build_variants(*own, max_side=side)])
                for own in ((each, "?", "red", evidence, others) for each in (pixels, repainted))
            )
            changed[index] += (first != second).any(3).sum((1, 2))
    return Evidence(
        "pixels that change",
        changed[:, 1],
        high=0,
        control=changed[:, 2],
        control_name="the random variant",
        at=["whole", "shrunk"],
    )


@claim("theorem")
def random_mask_spares_the_evidence(seed: Seed = 0, scenes: Count = 20) -> Evidence:
    """The random mask covers no pixel of the evidence, even if a box offered for it overlaps that.
    It has the same fill and the same area.
    """
    rng, hidden, naive, ratios = np.random.default_rng(seed), 0, 0, []
    for pixels, evidence, others in (_scene(rng) for _ in range(scenes)):
        others.append(np.clip(np.add(evidence[0], 3), 0, _SIDE).tolist())
        image = build_variants(pixels, "?", "red", evidence, others, int(rng.integers(2**31)))[2][
            "image"
        ]
        is_masked = (np.asarray(image) == FILL).all(2)
        hidden += (is_masked & _inside(evidence)).sum()
        naive += (_inside(rng.permutation(others)[:2].tolist()) & _inside(evidence)).sum()
        ratios.append(is_masked.sum() / sum(map(area, evidence)))
    return Evidence(
        "error",
        [hidden, error := np.abs(np.subtract(ratios, 1)).mean()],
        high=[0, 0],
        control=[naive, error],
        control_name="two of the offered boxes, masked as they are",
        at=["evidence pixels masked", "relative area"],
    )


def _tested(policy: Policy, seed: int) -> Evaluation:
    test = Scenes.draw(200, Stream.of(seed).child("test").generator(), held_out=True).examples()
    return evaluate(policy, test, max_tokens=planted.MAX_TOKENS, batch_size=600, seed=seed)


@cache
def _reinforced(seed: int) -> tuple[Evaluation, Evaluation]:
    """Before and after GRPO, with the recipe's defaults."""
    before = _tested(policy := planted.start(seed), seed)
    names = ("steps", "prompts", "group_size", "batch_size", "learning_rate", "max_tokens")
    settings: Any = {name: Grounding.planted[name] for name in names} | {"beta": Options().beta}
    count = settings["steps"] * settings["prompts"] // len(VARIANTS)
    scenes = Scenes.draw(count, Stream.of(seed).child("train").generator()).examples()
    with tempfile.TemporaryDirectory() as folder:
        trl = {"lr_scheduler_type": "linear"}
        trained = train(policy, scenes, folder, trl=trl, seed=seed, save_every=0, **settings)
    return before, _tested(trained.policy, seed)


@cache
def _imitated(seed: int, *variants: str) -> Evaluation:
    return _tested(planted.taught(seed, variants), seed)


@claim("empirical")
def answers_and_abstains(seed: Seed = 0) -> Evidence:
    """After GRPO, on held-out scenes, at least 0.9 of the answers are right and grounded. It
    abstains on at least 0.9 of the counterfactuals, and under at most 0.1 of the random masks.
    """
    ours, control = (
        [each.consistency, each.abstention, each.false_abstention]
        for each in (_reinforced(seed)[1], _imitated(seed, POSITIVE))
    )
    return Evidence(
        "share",
        ours,
        low=[0.9, 0.9, 0],
        high=[1, 1, 0.1],
        control=control,
        control_name="imitation of positives only",
        at=["right and grounded", "abstention", "false abstention"],
    )


@claim("empirical")
def grpo_raises_the_held_out_reward(seed: Seed = 0) -> Evidence:
    """The mean gain on held-out rows exceeds two of its standard errors."""
    before, after = (
        np.reshape([row["reward"] for row in each.rows], (-1, len(VARIANTS))).mean(1)
        for each in _reinforced(seed)
    )
    gains = after - before
    positives = _imitated(seed, POSITIVE).reward
    return Evidence(
        "gain in reward",
        gains.mean(),
        low=max(1e-9, 2 * gains.std(ddof=1) / np.sqrt(len(gains))),
        control=positives - before.mean(),
        control_name="imitation of positives only, in place of GRPO",
    )


@claim("empirical")
def imitation_needs_each_variant(seed: Seed = 0) -> Evidence:
    """Trained from random weights without random masks, a model abstains under at least half of
    them. Trained on positives only, it abstains on at most 0.1 of the counterfactuals.
    """
    whole = _imitated(seed, *VARIANTS)
    return Evidence(
        "abstention",
        [
            _imitated(seed, POSITIVE, COUNTERFACTUAL).false_abstention,
            _imitated(seed, POSITIVE).abstention,
        ],
        low=[0.5, 0],
        high=[1, 0.1],
        control=[whole.false_abstention, whole.abstention],
        control_name="trained on all three variants",
        at=["no random masks", "positives only"],
    )


if __name__ == "__main__":
    main(__file__)
