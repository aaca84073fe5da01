"""What every trainer takes, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from centralized.training.policy import Policy
from fedlab.config.schema import Count, NonNegative, Positive, Section, Seed, Whole
from fedlab.errors import InputError, listing, suggest


class Settings(Section):
    steps: Count = 100
    prompts: Count = 64  # in a step, over all processes
    batch_size: Count = 8  # sequences in one pass of one process, at most
    learning_rate: Positive = 1e-6
    lora: Count | None = None  # the rank
    save_every: Whole = 50  # at 0, after the last step alone
    seed: Seed = 0

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        if unknown := sorted(set(given) - set(cls.model_fields)):
            known = listing(cls.model_fields, 30)
            hint = suggest(unknown[0], cls.model_fields)
            raise InputError(f"There is no setting {unknown[0]}.{hint} These are: {known}.")
        try:
            return cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if not first["loc"]:
                raise InputError(reason) from None
            name, value = first["loc"][0], first["input"]
            raise InputError(f"Bad value for {name}: {value!r} ({reason}).") from None


class GroupSettings(Settings):
    group_size: Count = 8
    max_tokens: Count = 256
    temperature: Positive = 1
    beta: NonNegative = 0  # of the KL divergence from the model as it was given


@dataclass(frozen=True)
class Trained:
    policy: Policy
    history: list[dict[str, float]]  # a row for each step
    folder: Path  # of the trained model
