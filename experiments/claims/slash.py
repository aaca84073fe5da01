"""Claims about SLASH's edit and its score, on models with random weights."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from centralized.language import LanguageModel
from centralized.language.loading import evaluating
from centralized.slash import Plan, sawtooth_score, sharpen
from centralized.slash.attention import patched, sharpened, sharpening
from centralized.slash.sawtooth import adjacency
from experiments.claims.tiny_models import ARCHITECTURES, language_model
from fedlab.config.schema import Seed
from fedlab.verify import Evidence, claim, main

_PLAN = Plan({0: [0, 1, 2, 3], 1: [1], 2: [0, 2]}, 0.3)


def _tokens(seed: int) -> Tensor:
    return torch.randint(3, 250, (1, 24), generator=torch.Generator().manual_seed(seed))


def _logits(model: LanguageModel, tokens: Tensor, padding: int = 0) -> Tensor:
    ids = torch.nn.functional.pad(tokens, (padding, 0), value=1)
    real = (ids != 1).long()
    with evaluating(model.model):
        places = (real.cumsum(1) - 1).clamp_min(0)
        return model.model(ids, attention_mask=real, position_ids=places).logits[:, padding:]


def _causal_rows(seed: int, length: int) -> Tensor:
    scores = torch.randn(1, 1, length, length, generator=torch.Generator().manual_seed(seed))
    return (scores.double() + torch.ones(length, length).tril().log()).softmax(-1)


@claim("theorem")
def strength_one_changes_nothing(seed: Seed = 0) -> Evidence:
    """At gamma = 1 the edited attention gives the model's own logits."""

    def gaps(architecture: str) -> list[float]:
        model, found = language_model(architecture, seed), []
        own = _logits(model, _tokens(seed))
        for gamma in (1, 0.9):
            with sharpen(model, replace(_PLAN, gamma=gamma)):
                found.append(float((_logits(model, _tokens(seed)) - own).abs().max()))
        return found

    same, moved = zip(*map(gaps, ARCHITECTURES))
    return Evidence(
        "largest difference",
        same,
        high=1e-4,
        control=min(moved),
        control_name="gamma = 0.9",
        at=ARCHITECTURES,
    )


@claim("theorem")
def padding_changes_nothing(seed: Seed = 0) -> Evidence:
    """A prompt with padding on its left is sharpened to the same logits as without."""

    def gaps(architecture: str) -> list[float]:
        model, found = language_model(architecture, seed), []
        edit = sharpening(model.model, _PLAN)
        naive = patched(model.model, _PLAN.heads, lambda layer, p, sink: edit(layer, p, 0 * sink))
        for context in (sharpen(model, _PLAN), naive):
            with context:
                alone, padded = (_logits(model, _tokens(seed), padding) for padding in (0, 7))
            found.append(float((alone - padded).abs().max()))
        return found

    same, moved = zip(*map(gaps, ARCHITECTURES))
    return Evidence(
        "largest difference",
        same,
        high=1e-4,
        control=min(moved),
        control_name="column 0 taken for the sink",
        at=ARCHITECTURES,
    )


@claim("theorem")
def rows_stay_distributions(seed: Seed = 0) -> Evidence:
    """Rows sum to 1, masked cells stay 0, the sink keeps exactly gamma of its mass, and the other
    cells keep their ratios.
    """
    before, gamma = _causal_rows(seed, 20), 0.4

    def errors(after: Tensor) -> list[float]:
        old, new = before[0, 0, 1:], after[0, 0, 1:]  # the first row has the sink alone
        found = (
            after.sum(-1) - 1,
            after.triu(1),
            new[:, 0] - gamma * old[:, 0],
            new[:, 1:] / new[:, 1:2] - old[:, 1:] / old[:, 1:2],
        )
        return [float(each.abs().max()) for each in found]

    scaled = before * torch.tensor([gamma] + [1] * 19)
    return Evidence(
        "largest error",
        errors(sharpened(before, torch.zeros(1), gamma)),
        high=1e-10,
        control=errors(scaled / scaled.sum(-1, keepdim=True)),
        control_name="the sink scaled, and the row divided by its sum",
        at=["sums", "masked", "sink", "ratios"],
    )


@claim("theorem")
def sharpening_undoes_the_bottleneck(seed: Seed = 0) -> Evidence:
    """If all rows give the sink w, the outputs' Dirichlet energy is (1 - w)^2 of that without a
    sink, and sharpening multiplies it by ((1 - gamma w) / (1 - w))^2.
    """
    rng, w, gamma = torch.Generator().manual_seed(seed), 0.7, 0.4
    values, rest = torch.randn(21, 8, generator=rng).double(), _causal_rows(seed, 20)
    u, v = torch.randint(20, (2, 40), generator=rng)

    def energy(rows: Tensor) -> float:
        outputs = rows[0, 0] @ values
        return float((outputs[u] - outputs[v]).square().sum())

    def errors(shares: Tensor) -> list[float]:
        free, rows = (torch.cat([s, (1 - s) * rest], -1) for s in (0 * shares, shares))
        gain = energy(sharpened(rows, torch.zeros(1), gamma)) / energy(rows)
        shrunk = energy(rows) / energy(free)
        return [abs(shrunk / (1 - w) ** 2 - 1), abs(gain / ((1 - gamma * w) / (1 - w)) ** 2 - 1)]

    equal = torch.full((1, 1, 20, 1), w, dtype=torch.float64)
    return Evidence(
        "relative error",
        errors(equal),
        high=1e-10,
        control=errors(equal + 0.4 * torch.rand(equal.shape, generator=rng) - 0.2),
        control_name="unequal shares",
        at=["shrinkage", "gain"],
    )


@claim("empirical")
def score_finds_the_sawtooth(seed: Seed = 0) -> Evidence:
    """With spans of 18 to 42 tokens, a planted sawtooth scores above 0.9, and a band of recent
    tokens and random attention below 0.5.
    """

    def scores(lengths: Any) -> Any:
        ends = np.cumsum(lengths).tolist()
        spans, noise = list(zip([0, *ends], ends)), _causal_rows(seed, ends[-1])[0, 0]
        lag = torch.arange(ends[-1])[:, None] - torch.arange(ends[-1])
        maps = torch.stack(
            [adjacency(spans, ends[-1]) + 0.3 * noise, (0.9 ** lag.abs()).tril(), noise]
        )
        return sawtooth_score(maps / maps.sum(-1, keepdim=True), spans)

    return Evidence(
        "concentration",
        scores(np.random.default_rng(seed).integers(18, 43, 8)),
        low=[0.9, 0, 0],
        high=[1, 0.5, 0.5],
        control=scores([4] * 60),
        control_name="spans of 4 tokens",
        at=["sawtooth", "band", "random"],
    )


if __name__ == "__main__":
    main(__file__)
