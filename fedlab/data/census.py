"""What a server knows of data that stays on its nodes."""

import zlib
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Annotated

import numpy as np
from pydantic import Field

from fedlab.config.schema import Count, Section, Whole
from fedlab.data.arrays import untested_note
from fedlab.data.dataset import Indices
from fedlab.data.npz import check_classes
from fedlab.data.preprocessing import Profile, unit_notes
from fedlab.errors import InputError, listing


class Description(Section):
    """All that a node tells about itself and its data."""

    client: Whole
    clients: Count
    name: Annotated[str, Field(min_length=1, max_length=200)]
    version: str  # of fedlab
    settings: str  # a checksum of the keys that decide a result
    fingerprint: str
    own_file: bool
    sizes: dict[str, Annotated[Whole, Field(lt=2**40)]]
    input_shape: tuple[Count, ...]
    classes: list[str]
    value_range: tuple[float, float]
    partition: str
    notes: list[str]
    idle_keys: dict[str, str]
    profile: Profile | None
    from_images: bool


@dataclass(frozen=True)
class Census:
    """Answers the same questions as `FederatedData`, without holding a sample."""

    nodes: list[Description]  # in client order
    classes: list[str]
    notes: list[str]
    profile: Profile | None

    @classmethod
    def of(cls, nodes: list[Description]) -> "Census":
        names = [node.name for node in nodes]
        if len(set(names)) < len(names):
            raise InputError(f"Two nodes have the same name: {listing(names, 30)}.")
        for node in nodes:
            both = f"{nodes[0].name} and {node.name}"
            if bool(node.profile) != bool(nodes[0].profile):
                raise InputError(f"Only one of {both} has a table. Their data must be alike.")
            if bool(node.classes) != bool(nodes[0].classes):
                raise InputError(f"Only one of {both} seems to have classes. Set data.task.")
            if set(node.sizes) != set(nodes[0].sizes) or (
                node.input_shape != nodes[0].input_shape and not node.profile
            ):
                raise InputError(
                    f"A sample of {nodes[0].name} has shape {nodes[0].input_shape}, and one of "
                    f"{node.name} has {node.input_shape}. They must be the same."
                )
        notes = [f"{n.name}: " * n.own_file + note for n in nodes for note in n.notes]
        profiles = [node.profile for node in nodes if node.profile]
        profile = reduce(add, profiles) if profiles and nodes[0].own_file else nodes[0].profile
        notes += profile.notes() if profile else []
        notes += unit_notes({node.name: node.profile for node in nodes if node.profile})
        classes = _all_classes([node.classes for node in nodes])
        census = cls(nodes, classes, list(dict.fromkeys(notes)), profile)
        for split, key in (("test", "data.test"), ("val", "data.validation")):
            if split in census.sizes and not census.sizes[split].any():
                raise InputError(
                    f"The nodes are too small to hold out a single sample. Raise {key}."
                )
        if nodes[0].own_file:
            census.notes.extend(untested_note(names, census.sizes["test"]))
            census.notes.extend(check_classes(census.classes) if census.classes else [])
        return census

    @property
    def clients(self) -> list[str]:
        return [node.name for node in self.nodes]

    @property
    def partition(self) -> str:
        return self.nodes[0].partition

    @property
    def input_shape(self) -> tuple[int, ...]:
        shape = self.nodes[0].input_shape
        return (*shape[:-1], len(self.profile.inputs)) if self.profile else shape

    @property
    def from_images(self) -> bool:
        return self.nodes[0].from_images

    @property
    def idle_keys(self) -> dict[str, str]:
        """Those that are idle on every node."""
        keys = self.nodes[0].idle_keys.items()
        return {key: why for key, why in keys if all(key in n.idle_keys for n in self.nodes)}

    @property
    def sizes(self) -> dict[str, Indices]:
        return {s: np.array([node.sizes[s] for node in self.nodes]) for s in self.nodes[0].sizes}

    def value_range(self) -> tuple[float, float]:
        lows, highs = zip(*(node.value_range for node in self.nodes))
        return min(lows), max(highs)

    def fingerprint(self) -> str:
        return f"{zlib.crc32(' '.join(node.fingerprint for node in self.nodes).encode()):08x}"


def _all_classes(lists: list[list[str]]) -> list[str]:
    """In the order that one file with all rows would give: numbers by value, text by letter."""
    if all(each == lists[0] for each in lists):
        return lists[0]
    names = {name for each in lists for name in each}
    try:
        numbered = all(each == sorted(each, key=int) for each in lists)
    except ValueError:
        numbered = False
    return sorted(names, key=int) if numbered else sorted(names)
