"""A single-node method's experiment."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from fedlab.composing.recipes import RecipeConfig
from fedlab.core.findings import Table
from fedlab.jobs.recipes.work import Work
from fedlab.runs.result import Predictions
from fedlab.support.errors import InputError


@dataclass(frozen=True)
class Outcome:
    """Every string is shown as plain text."""

    text: str  # what was measured, and how
    metrics: dict[str, float]  # the first is the one that `fedlab compare` shows
    tables: list[Table] = field(default_factory=list)  # the first is also printed
    charts: dict[str, str] = field(default_factory=dict)  # SVG, by title


class Recipe(ABC):
    Keys: ClassVar[type[RecipeConfig]]
    writes: ClassVar[tuple[str, ...]] = ()  # files of its own, besides model.safetensors

    def __init__(self, config: Any) -> None:
        """Reads and checks all input, and writes nothing."""
        self.config = config
        self.notes: list[str] = []  # for the log and the report

    @classmethod
    def for_config(cls, config: Any) -> "Recipe":
        """Some keys may call for another recipe."""
        return cls(config)

    @abstractmethod
    def run(self, work: Work) -> Outcome:
        """A resume calls this anew, and gets the finished parts from `work`."""

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        raise InputError(
            f"A run of {config.method.name} has no predictions for a file. Its page in the docs "
            "says what it saves."
        )

    def note_unused(self, reason: str, *keys: str) -> None:
        for key in sorted(self.config.changed_keys() & set(keys)):
            self.notes.append(f"{key} has no effect: {reason}.")
