"""The report's tables. A trial is one way of choosing views and tokens, on one question."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from experiments.recipes.keyvt.selectors import RANDOM
from fedlab.core.findings import Table
from fedlab.core.intervals import estimate, proportion, spanned

UNPRUNED = "Key views, unpruned"
Trials = Mapping[str, Mapping[str, Sequence[Any]]]  # by arm and field, for each question


def arm_name(selector: str, keep: float) -> str:
    return f"{selector}, {100 * keep:g}% kept"


def answers(trials: Trials, has_answers: bool) -> Table:
    def beside_random(own: Mapping[str, Sequence[Any]]) -> str:
        random = trials.get(arm_name(RANDOM, own["keep"][0]), own) if "keep" in own else own
        gaps = np.subtract(own["divergence"], random["divergence"])
        return "" if random is own else estimate(gaps, "+.3f")

    whole = trials[UNPRUNED]
    rows = [
        [
            arm,
            f"{np.mean(own['tokens']):.0f}",
            *[spanned(*proportion(own["right"]), ".2f")] * has_answers,
            f"{np.mean(np.equal(own['text'], whole['text'])):.2f}",
            estimate(own["divergence"], ".3f"),
            beside_random(own),
        ]
        for arm, own in trials.items()
    ]
    columns = ["Choice", "Visual tokens", *["Right"] * has_answers]
    return Table(
        "Answers", [*columns, "Same as unpruned", "KL from unpruned", "Minus random's"], rows
    )


def coverage(trials: Trials) -> Table:
    rows = []
    for arm, own in trials.items():
        if "cost" in own:
            random = trials.get(arm_name(RANDOM, own["keep"][0]), own)
            gaps = np.subtract(own["cost"], random["cost"])
            means = (f"{np.mean(own[field]):.3f}" for field in ("cost", "nearest", "worst"))
            rows.append([arm, *means, "" if random is own else estimate(gaps, "+.3f")])
    columns = ["Transport cost", "To the nearest kept", "At worst", "Cost minus random's"]
    return Table("How well the kept tokens stand for all", ["Choice", *columns], rows)


def savings(trials: Trials) -> Table:
    def seconds(own: Mapping[str, Sequence[Any]]) -> Any:
        return np.median(np.add(own["choosing"], own["reading"]))

    whole = trials[UNPRUNED]
    rows = [
        [
            arm,
            f"{1 - np.sum(own['tokens']) / np.sum(whole['tokens']):.0%}",
            *(f"{np.median(own[field]):.3f}" for field in ("choosing", "reading")),
            f"{1 - seconds(own) / seconds(whole):.0%}",
        ]
        for arm, own in trials.items()
    ]
    columns = ["Tokens saved", "Seconds to choose tokens", "To read the prompt", "Time saved"]
    return Table(
        "Savings against the unpruned key views, at the median", ["Choice", *columns], rows
    )
