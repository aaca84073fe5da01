"""From posed images and a question to an answer."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from centralized.arguments import require
from centralized.keyvt.relevance import ImageTextScorer, asked_of
from centralized.keyvt.tokens import select_tokens
from centralized.keyvt.views import Array, Convention, Indices, as_array, distances, select_views
from centralized.keyvt.vision import VisionModel
from fedlab.config.schema import Count, Positive, Seed, Share
from fedlab.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Answer:
    text: str
    views: Indices
    masks: list[Any] = field(repr=False)  # for each of those views, which of its tokens were kept
    relevance: Array = field(repr=False)  # of every view
    logits: Tensor = field(repr=False)  # of the answer's first token

    @property
    def tokens(self) -> int:
        """The visual tokens that the model read."""
        return int(sum(mask.sum() for mask in self.masks))


def budget_of(tokens: int, keep: float) -> int:
    return max(1, int(keep * tokens + 1e-9))


def masks_of(kept: Indices, sizes: Sequence[int]) -> list[Any]:
    """For views of `sizes` tokens, laid end to end, which of each one's are kept."""
    return np.split(np.isin(np.arange(sum(sizes)), kept), np.cumsum(sizes)[:-1])


def answer(
    model: Any,
    images: Sequence[Any],
    poses: ArrayLike,
    question: str,
    views: int = 16,
    keep: float = 0.5,
    scorer: Any = None,
    *,
    convention: Convention = "w2c",
    translation_weight: float | None = None,
    bin_width: float = 1,
    epsilon: float | None = None,
    max_tokens: int = 32,
    seed: int = 0,
    progress: bool = True,
) -> Answer:
    """`keep` is the share of the key views' tokens that the model reads.

    `scorer` is a function (images, question), a name for `ImageTextScorer`, or ready scores. By
    default the model itself is asked about each view.
    """
    require(Count, views=views, max_tokens=max_tokens)
    require(Share, keep=keep)
    require(Positive, bin_width=bin_width)
    require(Positive | None, epsilon=epsilon)
    require(Seed, seed=seed)
    count = len(distances(poses, convention, translation_weight))
    if isinstance(images, str | os.PathLike) or len(images) != count:
        raise InputError(f"There should be a list of {count} images, one for each pose.")
    model = VisionModel.of(model)
    model.require_plain(question)
    if isinstance(scorer, str | os.PathLike):
        scorer = ImageTextScorer(scorer, device=model.model.device)
    if scorer is None:
        scorer = np.zeros(count) if count <= views else asked_of(model, images, question, progress)
    relevance = as_array(scorer(images, question) if callable(scorer) else scorer, "The relevance")
    geometry: dict[str, Any] = {"translation_weight": translation_weight, "bin_width": bin_width}
    chosen = select_views(poses, relevance, views, convention, **geometry)
    sizes = [len(each) for each in model.features([images[n] for n in chosen], progress)]
    prompt = model.prompt([images[n] for n in chosen], question)
    kept = select_tokens(prompt.visual, budget_of(sum(sizes), keep), epsilon=epsilon, seed=seed)
    text, logits, _ = model.generate(prompt.keeping(kept), max_tokens)
    return Answer(text, chosen, masks_of(kept, sizes), relevance, logits)
