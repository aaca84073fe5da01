"""GRPO on the three variants, and a warm start by imitation."""

from collections.abc import Mapping, Sequence
from typing import Any

from centralized.defacto.answering import MAX_TOKENS, seeing
from centralized.defacto.examples import read_examples
from centralized.defacto.presentation import Presentation
from centralized.defacto.rewards import REWARDS
from centralized.defacto.splits import marked_sides
from centralized.defacto.variants import (
    NO_ROOM,
    VARIANTS,
    Variant,
    require_variants,
    rows_of,
    wanted_response,
)
from centralized.training import Policy, Trained, trainers
from centralized.training.changed import Changed
from centralized.training.settings import GroupSettings, Settings
from fedlab.config.schema import Count, Positive
from fedlab.support import extras
from fedlab.support.errors import InputError


class Training(GroupSettings):
    prompts: Count = 8
    group_size: Count = 4
    max_tokens: Count = MAX_TOKENS


class Imitation(Settings):
    prompts: Count = 8
    learning_rate: Positive = 2e-5


def train(
    model: Any,
    data: Any,
    out: trainers.Folder,
    *,
    variants: Sequence[str] = VARIANTS,
    trl: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Trained:
    """By GRPO on the sum of the three rewards. `data` is as for `read_examples`, or its result.

    Rows that a column `split` holds out are not trained on. `trl` holds further fields of
    `GRPOConfig`. The same call again resumes from `out`.
    """
    own = Training.of(_without_presentation(settings))
    policy, rows = _prepared(model, data, variants, own.seed, settings)
    options = {"loss_type": "grpo", **(trl or {})}
    return trainers.grpo(policy, rows, REWARDS, out, own, options)


def warm_start(
    model: Any,
    data: Any,
    out: trainers.Folder,
    *,
    variants: Sequence[str] = VARIANTS,
    trl: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Trained:
    """Imitates the wanted responses, whose thoughts are empty. A box earns nothing below an IoU of
    0.5, so a model that cannot draw one yet needs this first. `trl` is for `SFTConfig`.
    """
    own = Imitation.of(_without_presentation(settings))
    policy, rows = _prepared(model, data, variants, own.seed, settings)
    examples = [Changed(row, trainers.INPUTS, completion=wanted_response(row)) for row in rows]
    return trainers.imitate(policy, examples, out, own, trl)


def _without_presentation(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in settings.items() if name not in Presentation.model_fields}


def _prepared(
    model: Any, data: Any, variants: Sequence[str], seed: int, settings: Mapping[str, Any]
) -> tuple[Policy, list[Variant]]:
    kinds = [variants] if isinstance(variants, str) else list(variants)
    require_variants(kinds)
    if not kinds:
        raise InputError("variants should name at least one variant.")
    extras.require("trl", "peft")
    policy = seeing(model)
    given = {name: v for name, v in settings.items() if name in Presentation.model_fields}
    shown = Presentation.of(given, policy.model)
    sides = marked_sides(examples := read_examples(data))
    if not (rows := rows_of(sides[0] if sides else examples, shown, seed, kinds)):
        raise InputError(f"No example has these variants, since {NO_ROOM}.")
    shown.record_in(policy.model)
    return policy, rows
