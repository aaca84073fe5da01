"""What every reader of views takes and returns."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from centralized.ha_imvc.matching import names_samples
from centralized.ha_imvc.views import Array
from fedlab.composing.recipes import OwnFile
from fedlab.readers.measurements import Reading
from fedlab.support.errors import InputError, listing, suggest

NOT_INPUTS = re.compile(r"(sample[ _]?)?ids?|labels?|class|target")


class ViewKeys(Reading):
    path: OwnFile = None
    views: list[str] = []  # noqa: RUF012 (pydantic copies it)
    label: str | None = None
    id: str | None = None


@dataclass(frozen=True)
class Multiview:
    about: str
    views: dict[str, Array]
    samples: list[str] | list[int]
    labels: NDArray[Any] | None
    columns: dict[str, list[str]]  # of the views that are tables
    ids: dict[str, str] = field(default_factory=dict)  # by table, where data.id names none


def chosen_views(found: dict[str, Any], keys: ViewKeys, fitted: object) -> list[str]:
    if (unknown := [name for name in keys.views if name not in found]) and fitted is None:
        raise InputError(
            f"There is no view {unknown[0]}, but {listing(found)}.{suggest(unknown[0], found)}"
        )
    if not (chosen := [name for name in keys.views or found if name in found]):
        raise InputError(f"{keys.path} holds none of the views.")
    return chosen


def holds_ids(name: str, values: Array) -> bool:
    """Return whether a column has the name of an identifier, and whole numbers that differ."""
    seen = values[~np.isnan(values)]
    return names_samples(name) and len(np.unique(seen)) == len(seen) and not (seen % 1).any()
