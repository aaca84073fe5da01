"""Are the answers right, do they rest on the right region, and do they stop when it is gone?"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from centralized.defacto.boxes import LEAST_IOU, Boxes, agreement, matches
from centralized.defacto.responses import Response, parse_response
from centralized.defacto.rewards import REWARDS
from centralized.defacto.variants import COUNTERFACTUAL, POSITIVE, RANDOM
from fedlab.support.errors import InputError

_THRESHOLDS, _RECALLS = np.arange(50, 100, 5) / 100, np.arange(101) / 100


@dataclass(frozen=True)
class Evaluation:
    """A figure whose variant has no rows is NaN. Boxes are judged on the intact images."""

    accuracy: float  # on intact images
    abstention: float  # with the evidence masked
    false_abstention: float  # with something else masked
    masked_accuracy: float  # on those same images
    blind_accuracy: float  # right with the evidence masked: a guess, or a copy of it was left
    consistency: float  # right, and with an IoU above 0.5
    iou: float
    ap50: float
    ap75: float
    map: float  # over the thresholds 0.5, 0.55, ..., 0.95
    well_formed: float
    reward: float  # the mean sum of the three, over all rows
    table: dict[tuple[bool, bool], int]  # intact images, by (answer right, IoU above 0.5)
    rows: list[dict[str, Any]]  # each one's response and scores

    def __repr__(self) -> str:
        shown = (f"{name}={value:.3f}" for name, value in self.figures().items())
        return f"Evaluation({', '.join(shown)})"

    def figures(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if isinstance(value, float)}


def measure(rows: Sequence[Mapping[str, Any]], responses: Sequence[str]) -> Evaluation:
    """`rows` are as `build_variants` gives them, and each has one response."""
    if not len(rows) or len(rows) != len(responses):
        raise InputError(f"There are {len(rows):,} rows, and {len(responses):,} responses.")
    names = ("variant", "answer", "evidence", "others")
    columns: dict[str, Any] = {name: [row[name] for row in rows] for name in names}
    rewards = np.sum([reward(responses, **columns) for reward in REWARDS], 0).tolist()
    parsed = [parse_response(text) for text in responses]
    scored = [
        {
            "variant": row["variant"],
            "response": text,
            "right": response.is_right(row["answer"]),
            "abstains": response.abstains,
            "well_formed": response.is_well_formed,
            "iou": agreement(response.boxes or [], row["evidence"], least=0),
            "reward": reward,
        }
        for row, text, response, reward in zip(rows, responses, parsed, rewards)
    ]

    def mean(name: str, kind: str | None = None) -> float:
        return _mean([each[name] for each in scored if kind in (None, each["variant"])])

    intact = [n for n, kind in enumerate(columns["variant"]) if kind == POSITIVE]
    cases = [(scored[n]["right"], scored[n]["iou"] > LEAST_IOU) for n in intact]
    pairs, counts = [(parsed[n], rows[n]["evidence"]) for n in intact], Counter(cases)
    precisions = [average_precision(pairs, threshold) for threshold in _THRESHOLDS]
    return Evaluation(
        accuracy=mean("right", POSITIVE),
        abstention=mean("abstains", COUNTERFACTUAL),
        false_abstention=mean("abstains", RANDOM),
        masked_accuracy=mean("right", RANDOM),
        blind_accuracy=mean("right", COUNTERFACTUAL),
        consistency=_mean([all(case) for case in cases]),
        iou=mean("iou", POSITIVE),
        ap50=precisions[0],
        ap75=precisions[5],
        map=_mean(precisions),
        well_formed=mean("well_formed"),
        reward=mean("reward"),
        table={(a, b): counts[a, b] for a in (True, False) for b in (True, False)},
        rows=scored,
    )


def average_precision(pairs: Sequence[tuple[Response, Boxes]], threshold: float) -> float:
    """COCO's, for one class: the mean over 101 recalls of the best precision that reaches each.

    Boxes of equal confidence enter together, so the order of the images has no say.
    """
    if not (wanted := sum(len(boxes) for _, boxes in pairs)):
        return math.nan
    least = threshold - 1e-9  # COCO counts an IoU that equals the threshold
    hits = np.array([m > 0 for r, boxes in pairs for m in matches(r.boxes or [], boxes, least)])
    if not hits.any():
        return 0.0
    _, levels = np.unique([-c for r, _ in pairs for c in r.confidences], return_inverse=True)
    found, cited = np.bincount(levels, hits).cumsum(), np.bincount(levels).cumsum()
    best = np.r_[np.maximum.accumulate((found / cited)[::-1])[::-1], 0]
    return float(best[np.searchsorted(found / wanted, _RECALLS)].mean())


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else math.nan
