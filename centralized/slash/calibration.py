"""Chooses the layers or heads from unlabelled prompts, and gamma from labelled ones."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from centralized.arguments import require
from centralized.language import LanguageModel
from centralized.language.loading import Tokens
from centralized.language.progress import shown
from centralized.language.scoring import answer_log_probs
from centralized.slash.attention import patched, shape_of, sharpen
from centralized.slash.graphs import Span, token_spans
from centralized.slash.plan import Plan, Strength
from centralized.slash.sawtooth import activity, sawtooth_score, upper_class
from fedlab.config.schema import Count
from fedlab.models.loading import require_room
from fedlab.support.errors import InputError

Granularity = Literal["layer", "head"]
GAMMAS = tuple(n / 10 for n in range(1, 11))
LEAST_SINK = 0.1  # of the edges' attention
_SHORT_SPAN = 12  # tokens
_LEAST_STEP = 0.1  # by which a search for gamma widens


def calibrate(
    model: Any,
    prompts: Sequence[str],
    labelled: Sequence[tuple[str, str]] | None = None,
    granularity: Granularity = "layer",
    *,
    gammas: Sequence[float] = GAMMAS,
    batch_size: int = 8,
    progress: bool = True,
) -> Plan:
    """Prompts are final texts, after any chat template, that each hold a list of edges.

    `labelled` are prompts with their right answers, among which the model then chooses. If the
    best of several `gammas` is the least or the largest, the search goes on towards 0 or 1.
    """
    require(Granularity, granularity=granularity)
    require(Count, batch_size=batch_size, gammas=len(gammas))
    require(list[Strength], gammas=[float(each) for each in gammas])
    options = sorted({answer.strip() for _, answer in labelled or ()})
    if labelled is not None and len(options) < 2:
        raise InputError("The labelled prompts should have at least two different answers.")
    model = LanguageModel.of(model)
    graphs = read_graphs(model, prompts)
    tables = [measure(model, *each, granularity) for each in shown(graphs, "Calibrating", progress)]
    plan = choose(np.mean(tables, 0), shape_of(model.model)[1])
    if labelled is None:
        return plan
    texts, right = [p for p, _ in labelled], [options.index(a.strip()) for _, a in labelled]

    def score(gamma: float) -> float:
        with sharpen(model, replace(plan, gamma=gamma)):
            chosen = answer_log_probs(model, texts, [options] * len(texts), batch_size).argmax(1)
        return balanced_accuracy(chosen, right)

    scores = {gamma: score(gamma) for gamma in shown(gammas, "Choosing gamma", progress)}
    while (gamma := next_gamma(scores)) is not None:
        scores[gamma] = score(gamma)
    return replace(plan, gamma=best_gamma(scores))


def read_graphs(model: LanguageModel, prompts: Sequence[str]) -> list[tuple[Tokens, list[Span]]]:
    if isinstance(prompts, str) or not len(prompts):
        raise InputError("Calibration takes a list of prompts.")
    graphs = [token_spans(model, prompt) for prompt in prompts]
    for number, (tokens, spans) in enumerate(graphs, 1):
        require_room(model.model, len(tokens), f"Prompt {number}")
        if len(spans) < 2:
            raise InputError(
                f"Prompt {number} has no list of edges from two nodes, such as (0, 1) (1, 2)."
            )
    typical = np.median([end - start for _, spans in graphs for start, end in spans])
    if typical < _SHORT_SPAN:
        warnings.warn(
            f"A node's edges take {typical:g} tokens at the median. Below {_SHORT_SPAN}, any "
            "attention looks like a sawtooth: calibrate on denser graphs, sorted by source.",
            stacklevel=3,
        )
    return graphs


def look(model: LanguageModel, tokens: Tokens, see: Callable[[int, Tensor], Any]) -> list[Any]:
    """What `see` makes of each layer's [heads, tokens, tokens], none of which is kept."""
    seen = []

    def edit(layer: int, probabilities: Tensor, _: Tensor) -> Tensor:
        seen.append(see(layer, probabilities[0]))
        return probabilities

    with patched(model.model, range(shape_of(model.model)[0]), edit):
        model.logits([tokens], 1)
    return seen


def measure(
    model: LanguageModel, tokens: Tokens, spans: list[Span], granularity: Granularity
) -> NDArray[Any]:
    """[layers, 3, heads or 1]: the activity H, the concentration C, and the sink's mean mass."""

    def scores(_: int, maps: Tensor) -> Any:
        maps = maps.mean(0, keepdim=True) if granularity == "layer" else maps
        sink = maps[:, spans[0][0] : spans[-1][1], 0].float().mean(1)
        return activity(maps).cpu().numpy(), sawtooth_score(maps, spans), sink.cpu().numpy()

    return np.array(look(model, tokens, scores))


def choose(table: NDArray[Any], heads: int) -> Plan:
    """Among those with a sink, the ones in the upper class of both H and C.

    H is highest where there is no sink, as in the first layers, and there the edit does nothing.
    """
    if not (has_sink := table[:, 2] >= LEAST_SINK).any():
        warnings.warn("This model has hardly a sink, so sharpening changes little.", stacklevel=3)
        has_sink = ~has_sink
    active, concentrated = np.zeros((2, *has_sink.shape), bool)
    active[has_sink], concentrated[has_sink] = (upper_class(table[:, n][has_sink]) for n in (0, 1))
    if not (chosen := active & concentrated).any():
        warnings.warn(
            "None is both active and concentrated: the plan has the concentrated.", stacklevel=3
        )
        chosen = concentrated
    rows = enumerate(np.broadcast_to(chosen, (len(table), heads)))
    own = {layer: np.flatnonzero(row).tolist() for layer, row in rows if row.any()}
    tables = zip(("activity", "concentration", "sink"), table.swapaxes(0, 1).tolist())
    return Plan(own, **dict(tables))


def balanced_accuracy(chosen: Any, right: Any) -> float:
    """A lean towards the commoner answer gains nothing by it."""
    chosen, right = np.asarray(chosen), np.asarray(right)
    return float(np.mean([np.mean(chosen[right == each] == each) for each in np.unique(right)]))


def best_gamma(scores: Mapping[float, float]) -> float:
    """Among equals, the one that changes the model least."""
    return float(max(scores, key=lambda gamma: (round(scores[gamma], 12), gamma)))


def next_gamma(scores: Mapping[float, float]) -> float | None:
    """Return the gamma to try next while the best of several is at an end, short of 0 and 1."""
    tried, best = sorted(scores), best_gamma(scores)
    if len(tried) > 1 and best == tried[0] > 0:
        return max(0.0, round(best - max(_LEAST_STEP, tried[1] - best), 6))
    if len(tried) > 1 and best == tried[-1] < 1:
        return min(1.0, round(best + max(_LEAST_STEP, best - tried[-2]), 6))
    return None
