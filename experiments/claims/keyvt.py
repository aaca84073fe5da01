"""Claims about KeyVT's views, its transport and its pruning."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from centralized.keyvt import VisionModel, answer, select_tokens, select_views, transport_cost
from centralized.keyvt.sinkhorn import sinkhorn
from centralized.keyvt.tokens import unit_rows, virtual_plan
from centralized.keyvt.views import distances
from centralized.language.loading import evaluating
from experiments.claims.tiny_models import VISION_ARCHITECTURES, vision_model
from experiments.recipes.keyvt.selectors import RANDOM, SIMPLER, coverage_of
from fedlab.config.schema import Count, Seed
from fedlab.readers.image_files import opened
from fedlab.verify import Evidence, claim, main


def _motions(rng: np.random.Generator, count: int) -> Any:
    found = np.tile(np.eye(4), (count, 1, 1))
    found[:, :3, :3] = Rotation.from_quat(rng.standard_normal((count, 4))).as_matrix()
    found[:, :3, 3] = rng.standard_normal((count, 3))
    return found


def _clusters(rng: np.random.Generator, tokens: int = 512) -> tuple[Any, Any]:
    """Tokens around 16 centres, of which the first is the commonest, and each token's centre."""
    labels = rng.choice(16, tokens, p=np.sort(rng.dirichlet(np.full(16, 2)))[::-1])
    return rng.standard_normal((16, 64))[labels] + 0.5 * rng.standard_normal((tokens, 64)), labels


@claim("theorem")
def distances_ignore_the_frame(seed: Seed = 0) -> Evidence:
    """A rigid motion of the world changes no view's distance D from the first."""
    motion, *poses = _motions(np.random.default_rng(seed), 21)
    both = np.array(poses), np.array(poses) @ motion
    return Evidence(
        "largest change",
        np.abs(np.subtract(*map(distances, both))).max(),
        high=1e-6,
        control=np.abs(np.subtract(*(distances(each, "c2w") for each in both))).max(),
        control_name="t taken for the camera's centre",
    )


@claim("theorem")
def budgets_are_exact(seed: Seed = 0, draws: Count = 200) -> Evidence:
    """Exactly min(K, views) different views and min(S, n) different tokens come back."""
    rng, views = np.random.default_rng(seed), []
    for count, k in rng.integers(1, 30, (draws, 2)):
        chosen = select_views(_motions(rng, count), rng.integers(3, size=count), k)
        views.append(abs(len(set(chosen)) - min(k, count)))
    features = _clusters(rng, 128)[0]
    tokens = [abs(len(set(select_tokens(features, s))) - min(s, 128)) for s in (1, 3, 64, 127, 200)]
    plain = virtual_plan(unit_rows(features), 32, 0.1, 15, seed).topk(2, 0).indices.unique()
    return Evidence(
        "too few or too many",
        [max(views), max(tokens)],
        high=0,
        control=64 - len(plain),
        control_name="each virtual token's best two, free or not",
        at=["views", "tokens"],
    )


@claim("empirical")
def views_cover_the_scene(seed: Seed = 0) -> Evidence:
    """Of 8 key views, a highly relevant stretch of the path and a moderately relevant one each get
    two or more.
    """
    rng, stretch = np.random.default_rng(seed), np.repeat(np.arange(4), 10)
    poses = np.tile(np.eye(4), (40, 1, 1))
    poses[1:, 0, 3] = (stretch + rng.uniform(0.1, 0.9, 40))[1:]
    relevance = np.array([0.1, 0.9, 0.1, 0.55])[stretch] + rng.uniform(-0.05, 0.05, 40)
    ours, top = (
        np.bincount(stretch[chosen], minlength=4)[[1, 3]]
        for chosen in (select_views(poses, relevance, 8), np.argsort(-relevance)[:8])
    )
    return Evidence(
        "views",
        ours,
        low=2,
        control=top,
        control_name="the 8 most relevant",
        at=["high", "moderate"],
    )


@claim("theorem")
def plan_is_a_transport(seed: Seed = 0) -> Evidence:
    """Sinkhorn's plan meets both marginals, and at epsilon = 0.002 its cost is within 1% of the
    linear programme's.
    """
    tokens = unit_rows(_clusters(np.random.default_rng(seed), 96)[0]).double()
    cost = 1 - tokens[:72] @ tokens[72:].T
    square = cost.repeat(1, 3).numpy()
    least = square[linear_sum_assignment(square)].mean()

    def errors(plan: torch.Tensor) -> list[float]:
        marginals = (float((plan.sum(a) - 1 / plan.shape[1 - a]).abs().sum()) for a in (1, 0))
        return [*marginals, abs(float((plan * cost).sum()) / least - 1)]

    return Evidence(
        "error",
        errors(sinkhorn(cost, 0.002, 100_000, 5e-5)),
        high=[1e-4, 1e-4, 0.01],
        control=errors((cost / -0.002).softmax(1) / 72),
        control_name="a softmax of each row",
        at=["rows", "columns", "cost"],
    )


@claim("theorem")
def cost_bounds_the_nearest_distance(seed: Seed = 0, draws: Count = 20) -> Evidence:
    """For any kept set, the transport cost is at least the mean distance to the nearest kept
    token.
    """
    rng, gaps = np.random.default_rng(seed), []
    for size in rng.integers(1, 64, draws):
        features, kept = torch.tensor(_clusters(rng, 64)[0]), rng.permutation(64)[:size]
        found, tokens = coverage_of(features, kept), unit_rows(features)
        anywhere = (1 - tokens @ tokens[kept].T).mean()
        gaps.append([found["cost"] - found["nearest"], found["cost"] - float(anywhere)])
    nearest, blind = np.min(gaps, 0)
    return Evidence(
        "least excess",
        nearest,
        low=-1e-6,
        control=blind,
        control_name="the mean distance to all kept tokens",
    )


@claim("theorem")
def full_budget_changes_nothing(seed: Seed = 0) -> Evidence:
    """With every view and token kept, the logits are the model's own."""
    rng = np.random.default_rng(seed)
    images = [*map(opened, rng.integers(256, size=(3, 56, 56, 3), dtype=np.uint8))]

    def gaps(architecture: str) -> list[float]:
        model = VisionModel(*vision_model(architecture, seed))
        with evaluating(model.model):
            own = model.model(**model.inputs(images, "Why?")).logits[0, -1]
        scene = (model, images, _motions(rng, 3), "Why?")
        found = (answer(*scene, keep=k, max_tokens=1, progress=False) for k in (1, 0.5))
        return [float((each.logits - own).abs().max()) for each in found]

    same, moved = zip(*map(gaps, VISION_ARCHITECTURES))
    return Evidence(
        "largest difference",
        same,
        high=1e-4,
        control=min(moved),
        control_name="half the tokens",
        at=VISION_ARCHITECTURES,
    )


@claim("empirical")
def cheaper_than_random(seed: Seed = 0, draws: Count = 5) -> Evidence:
    """With 25% of 512 clustered tokens kept, the mean transport cost is below that of random
    tokens.
    """
    rng, costs = np.random.default_rng(seed), []
    for draw in range(draws):
        features, labels = _clusters(rng)
        ours, random = (
            select_tokens(features, 128, seed=draw),
            SIMPLER[RANDOM](features, 128, draw),
        )
        lopsided = np.argsort(labels, kind="stable")[:128]
        costs.append([transport_cost(features, kept) for kept in (random, ours, lopsided)])
    random_cost, *others = np.mean(costs, 0)
    return Evidence(
        "cost over random's",
        others[0] / random_cost,
        high=1,
        control=others[1] / random_cost,
        control_name="tokens of the commonest clusters only",
    )


if __name__ == "__main__":
    main(__file__)
