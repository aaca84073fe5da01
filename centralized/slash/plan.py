"""Which heads to sharpen, and how much."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from pydantic import Field

from centralized.arguments import require
from fedlab.config.schema import Whole
from fedlab.core import saving
from fedlab.support import stored_json
from fedlab.support.errors import InputError

Strength = Annotated[float, Field(ge=0, le=1)]
_KIND = "SLASH plan"


@dataclass(frozen=True)
class Plan:
    """`gamma` is the share of its mass that the sink keeps, so 1 changes nothing."""

    heads: dict[int, list[int]]  # by layer
    gamma: float = 0.6
    # From calibration: [layers][heads], or one column for whole layers.
    activity: list[list[float]] = field(default_factory=list, repr=False)
    concentration: list[list[float]] = field(default_factory=list, repr=False)
    sink: list[list[float]] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        require(Strength, gamma=self.gamma)
        require(dict[Whole, list[Whole]], heads=self.heads)
        if not any(self.heads.values()):
            raise InputError("The plan names no head.")

    def save(self, path: saving.File) -> None:
        stored_json.write(path, asdict(self) | {"gamma": float(self.gamma)}, _KIND)

    @classmethod
    def load(cls, path: saving.File) -> "Plan":
        def build(heads: dict[str, list[int]], **others: Any) -> Plan:
            return cls({int(layer): own for layer, own in heads.items()}, **others)

        return stored_json.read(path, build, _KIND)
