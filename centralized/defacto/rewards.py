"""The three rewards, as TRL calls them: a column has an entry for each completion."""

from collections.abc import Sequence
from typing import Any

from centralized.defacto.boxes import Boxes, agreement
from centralized.defacto.responses import Response, parse_response
from centralized.defacto.variants import COUNTERFACTUAL, require_variants
from centralized.training.completions import text_of


def format_reward(completions: Sequence[Any], **_: Any) -> list[float]:
    """1 for the three tags, once each and in order, with nothing around them."""
    return [float(response.is_well_formed) for response in _parsed(completions)]


def answer_reward(
    completions: Sequence[Any], variant: Sequence[str], answer: Sequence[Any], **_: Any
) -> list[float]:
    """1 if right, 0 if wrong and -1 for abstaining. On a counterfactual, 1 for abstaining and -1
    for any answer.
    """
    require_variants(variant)

    def reward(response: Response, kind: str, wanted: Any) -> float:
        if kind == COUNTERFACTUAL:
            return 1.0 if response.abstains else -1.0
        return -1.0 if response.abstains else float(response.is_right(wanted))

    return [reward(*each) for each in zip(_parsed(completions), variant, answer, strict=True)]


def evidence_reward(
    completions: Sequence[Any],
    variant: Sequence[str],
    evidence: Sequence[Boxes],
    others: Sequence[Boxes],
    **_: Any,
) -> list[float]:
    """S(cited, evidence) - S(cited, others). On a counterfactual, 1 for citing nothing, and -1 for
    anything else, even a list that cannot be read.
    """
    require_variants(variant)

    def reward(response: Response, kind: str, wanted: Boxes, unwanted: Boxes) -> float:
        if kind == COUNTERFACTUAL:
            return 1.0 if response.boxes == [] else -1.0
        cited = response.boxes or []
        return agreement(cited, wanted) - agreement(cited, unwanted)

    columns = zip(_parsed(completions), variant, evidence, others, strict=True)
    return [reward(*each) for each in columns]


REWARDS = (format_reward, answer_reward, evidence_reward)


def _parsed(completions: Sequence[Any]) -> list[Response]:
    return [parse_response(text_of(completion)) for completion in completions]
