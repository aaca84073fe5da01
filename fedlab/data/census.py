"""What a server knows of data that stays on its nodes."""

import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Annotated

import numpy as np
from pydantic import Field

from fedlab.config.schema import Config, Count, Section, Whole
from fedlab.data.arrays import untested_note
from fedlab.data.federated import posed_task
from fedlab.data.keys import FileData
from fedlab.data.preprocessing import Moments, Profile, unit_notes
from fedlab.readers.dataset import Indices
from fedlab.readers.labels import MOST_NUMBERED_CLASSES, check_classes, look_of
from fedlab.readers.layout import SampleLayout
from fedlab.readers.tables.codes import is_usual_code
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError, listing

MINIMUM_HELP = "Only a node's owner can lower its minimum, with min_rows in its policy.yaml."
UNNAMED_LABELS_HELP = (
    "If the labels are numbers to predict, set data.task=regression. If the classes are public, "
    "list them in a file for data.schema. Otherwise the owner should correct or remove those rows. "
    + MINIMUM_HELP
)
_FAR_CODE, _FAR_VALUE = 3, 20  # in the other nodes' standard deviations
_UNKNOWN_RANGE = (-1.0, 1.0)  # any that is not within [0, 1]


class Description(Section):
    """All that a node tells about itself and its data."""

    client: Whole
    clients: Count
    name: Annotated[str, Field(min_length=1, max_length=200)]
    version: str  # of fedlab
    settings: str  # checksums of the keys that decide a result, with spaces between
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
    # Release 0.1.0 stored none of these.
    site: str = ""  # its name in the federation, also where its data is not its own
    min_rows: Count = 1  # behind each class, category and moment above
    has_classes: bool = False  # even if it may name none of them
    is_public: bool = False  # whether the classes and the profile are those of data.schema
    group_size: Count = 1  # test rows for each patient, roughly
    layout: SampleLayout | None = None

    @property
    def files(self) -> str:
        """A digest of the node's own files, or nothing."""
        return self.fingerprint.rpartition("-")[0]

    def may_hold_the_data_of(self, earlier: "Description") -> bool:
        """A node compares the bare checksum of release 0.1.0 itself, with each message."""
        return self.fingerprint == earlier.fingerprint or (earlier.own_file and not earlier.files)


@dataclass(frozen=True)
class Census:
    """Answers the same questions as `FederatedData`, without holding a sample."""

    nodes: list[Description]  # in client order
    classes: list[str]
    notes: list[str]
    profile: Profile | None
    input_range: tuple[float, float]

    @classmethod
    def of(cls, nodes: list[Description], config: Config) -> "Census":
        _require_alike(nodes)
        first, classes = nodes[0], _all_classes([node.classes for node in nodes])
        notes = [f"{n.name}: " * n.own_file + note for n in nodes for note in n.notes]
        profile = first.profile
        if profile and first.own_file and not first.is_public:
            profiles = {node.name: node.profile for node in nodes if node.profile}
            profile = reduce(add, profiles.values())
            notes += _profile_notes(profile, max(node.min_rows for node in nodes))
            notes += unit_notes(profiles)
            _refuse_columns_of_codes(profiles, config)
        notes += _scoring_notes(nodes)
        if first.own_file and (classes or first.has_classes):
            notes += _check_labels(nodes, classes, config)
        return cls(nodes, classes, list(dict.fromkeys(notes)), profile, _range(nodes, config))

    @property
    def group_size(self) -> float:
        return float(np.average([n.group_size for n in self.nodes], weights=self.sizes["test"]))

    @property
    def task(self) -> str:
        return posed_task(self.classes, self.layout)

    @property
    def layout(self) -> SampleLayout | None:
        return self.nodes[0].layout

    @property
    def is_public(self) -> bool:
        return self.nodes[0].is_public

    @property
    def clients(self) -> list[str]:
        return [node.name for node in self.nodes]

    @property
    def partition(self) -> str:
        return self.nodes[0].partition

    @property
    def input_shape(self) -> tuple[int, ...]:
        shape, profile = self.nodes[0].input_shape, self.profile
        return (*shape[:-1], len(profile.inputs)) if profile and profile.features else shape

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
        """Return the inputs' range. For nodes' own files it is (0, 1) or a coarse bound."""
        return self.input_range

    def fingerprint(self) -> str:
        return f"{zlib.crc32(' '.join(node.fingerprint for node in self.nodes).encode()):08x}"


def _all_classes(lists: list[list[str]]) -> list[str]:
    """Return all classes in the order of a single file: numbers by value, and text by letter."""
    if all(each == lists[0] for each in lists):
        return lists[0]
    names = {name for each in lists for name in each}
    try:
        numbered = all(each == sorted(each, key=int) for each in lists)
    except ValueError:
        numbered = False
    return sorted(names, key=int) if numbered else sorted(names)


def _require_alike(nodes: list[Description]) -> None:
    names, first = [node.name for node in nodes], nodes[0]
    if len(set(names)) < len(names):
        raise InputError(f"Two nodes have the same name: {listing(names, 30)}.")
    readers: dict[str, str] = {}
    for node in nodes:
        both = f"{first.name} and {node.name}"
        if node.files and (other := readers.setdefault(node.files, node.name)) != node.name:
            raise InputError(
                f"{other} and {node.name} read the same data, so each would be scored on what the "
                "other trains on. Give each node its own."
            )
        if bool(node.profile) != bool(first.profile):
            raise InputError(f"Only one of {both} has a table. Their data must be alike.")
        if node.has_classes != first.has_classes:
            raise InputError(
                f"Only one of {both} seems to have classes, and the other numbers to predict. Say "
                "which it is, with data.task=regression or data.task=classification."
            )
        if node.layout != first.layout:
            raise InputError(
                f"The items of {both} differ in their fields, or in the shape, type or order of "
                "their targets. They must be alike."
            )
        if set(node.sizes) != set(first.sizes) or (
            node.input_shape != first.input_shape and not node.profile
        ):
            raise InputError(
                f"A sample of {first.name} has shape {first.input_shape}, and one of "
                f"{node.name} has {node.input_shape}. They must be the same."
            )
        if first.is_public and (node.classes, node.profile) != (first.classes, first.profile):
            raise InputError(f"{both} read different files for data.schema.")
        if node.profile and first.profile:
            try:
                _ = first.profile + node.profile
            except InputError as error:
                raise InputError(f"{both} differ. {error}") from None


def _profile_notes(profile: Profile, min_rows: int) -> list[str]:
    if min_rows == 1 or not profile.features:
        return profile.notes()
    unused = listing(feature.name for feature in profile.features if not feature.inputs)
    lack = f"no node has {min_rows} training rows with a number, or with one category"
    way_out = "To use such a column, describe it in a file for data.schema."
    if not profile.inputs:
        raise InputError(f"In every column, {lack}. {way_out} {MINIMUM_HELP}")
    return [f"These columns are unused, because {lack}: {unused}. {way_out}"] if unused else []


def _refuse_columns_of_codes(profiles: dict[str, Profile], config: Config) -> None:
    """A node that never recorded a column may hold 9999 in all of it, and cannot tell by itself."""
    options = config.data
    if config.protocol == 1 or not isinstance(options, FileData) or options.missing_codes == []:
        return
    columns: dict[str, dict[str, Moments]] = defaultdict(dict)
    for node, profile in profiles.items():
        for feature in profile.features:
            if feature.moments.count > 1 and feature.name not in map(plain, options.keep):
                columns[feature.name][node] = feature.moments
    for column, by_node in columns.items():
        rest = sum((each for each in by_node.values() if not each.is_constant), Moments())
        for node, own in by_node.items() if rest.count else ():
            far = _FAR_CODE if is_usual_code(own.mean) else _FAR_VALUE
            if own.is_constant and abs(own.mean - rest.mean) > far * rest.spread:
                raise InputError(
                    f"On {node} the column {column} is {own.mean:.12g} throughout, far from the "
                    "other nodes' values. If that means missing, set "
                    f"'data.missing_codes=[{column}:{own.mean:.12g}]'. If it is real, set "
                    f"'data.keep=[{column}]'."
                )


def _scoring_notes(nodes: list[Description]) -> list[str]:
    notes = []
    for split, key in (("test", "data.test"), ("val", "data.validation")):
        if split not in nodes[0].sizes:
            continue
        if all(node.sizes[split] < node.min_rows for node in nodes):
            least = min(node.min_rows for node in nodes)
            enough = f"{least} samples, the fewest that they score" if least > 1 else "a sample"
            raise InputError(f"The nodes are too small to hold out {enough}. Raise {key}.")
        if silent := listing(node.name for node in nodes if 0 < node.sizes[split] < node.min_rows):
            notes.append(
                f"These nodes have fewer {split} samples than their minimum, and report no score "
                f"of them: {silent}. So the scores are partial. To include them, raise {key}."
            )
    if nodes[0].own_file:
        sizes = np.array([node.sizes["test"] for node in nodes])
        notes += untested_note([node.name for node in nodes], sizes)
    return notes


def _check_labels(nodes: list[Description], classes: list[str], config: Config) -> list[str]:
    """Hold all nodes' labels to the checks of one file's. Return notes."""
    if len(classes) < 2 and any(node.min_rows > 1 for node in nodes):
        raise InputError(
            "At least two classes are needed, and the nodes have enough rows to name "
            f"{listing(classes) or 'none'}{' alone' * len(classes)}. {UNNAMED_LABELS_HELP}"
        )
    if config.protocol == 1 or nodes[0].is_public:
        return check_classes(classes, lookalikes=True)
    if getattr(config.data, "task", None) == "auto":
        _require_one_kind_of_label(nodes, classes)
    try:
        return check_classes(classes)
    except InputError as error:
        looks = [look_of(name) for name in classes]
        spellings = (
            f"{node.name} has {name!r}"
            for node in nodes
            for name in node.classes
            if looks.count(look_of(name)) > 1
        )
        raise InputError(f"{error} ({listing(spellings)})".removesuffix(" ()")) from None


def _require_one_kind_of_label(nodes: list[Description], classes: list[str]) -> None:
    def are_numbers(names: list[str]) -> bool:
        return all(name.removeprefix("-").isdecimal() for name in names)

    holders = {are_numbers(node.classes): node.name for node in nodes if node.classes}
    if len(holders) > 1:
        raise InputError(
            f"The labels are numbers on {holders[True]} and text on {holders[False]}. Make them "
            "alike, or set data.task=classification if they all are different classes."
        )
    if nodes[0].profile and are_numbers(classes) and len(classes) > MOST_NUMBERED_CLASSES:
        raise InputError(
            f"The nodes' labels are {len(classes)} different whole numbers. Say what they are, "
            "with data.task=regression or data.task=classification."
        )


def _range(nodes: list[Description], config: Config) -> tuple[float, float]:
    """It decides attack.clip, which under privacy must not depend on any one node's data."""
    first, clip = nodes[0], config.attack.clip
    if config.privacy.name != "none" and first.own_file and not first.profile:
        return clip if isinstance(clip, tuple) else (0, 1) if first.from_images else _UNKNOWN_RANGE
    lows, highs = zip(*(node.value_range for node in nodes))
    return min(lows), max(highs)
