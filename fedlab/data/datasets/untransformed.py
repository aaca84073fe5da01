"""Finds the items of a Dataset as they are before its random transform, to look for copies."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset

from fedlab.core import global_rng
from fedlab.data.datasets.items import take_apart
from fedlab.readers.layout import SampleLayout

_PROBED, _DEPTH = 32, 3


def untransformed(dataset: Any, tests: Sequence[Any], layout: SampleLayout) -> Any | None:
    """Return a copy whose items are not random, and are read as the test sets' if that can be.

    It differs in one attribute, such as `transform` or `augment`, and must give the same targets.
    """
    if isinstance(dataset, ConcatDataset):
        parts: list[Any] = [untransformed(each, tests, layout) for each in dataset.datasets]
        return None if any(each is None for each in parts) else ConcatDataset(parts)
    probes = np.unique(np.linspace(0, len(dataset) - 1, min(len(dataset), _PROBED)).astype(int))
    targets, varies = _probe(dataset, probes, layout)
    if not varies:
        return dataset
    theirs = [vars(each) for test in tests for each in _layers(test)]
    for settings in (theirs, None):
        for variant, may_move_targets in _variants(dataset, settings, _DEPTH):
            with suppress(Exception):  # most variants are no working Dataset
                own, varies = _probe(variant, probes, layout)
                # A flag may choose other samples too, while a transform may move a mask.
                is_alike = np.array_equal(own, targets) or (may_move_targets and own[0].size > 1)
                if is_alike and not varies and len(variant) == len(dataset):
                    return variant
    return None


def _probe(dataset: Any, items: Any, layout: SampleLayout) -> tuple[list[Any], bool]:
    """Return these items' targets, and whether a second reading gives other inputs."""

    def read(item: int) -> list[Any]:
        return [np.array(each) for each in take_apart(dataset[item], layout, True)]

    with global_rng.seeded(0):
        pairs = [(read(item), read(item)) for item in items.tolist()]
    return [first[1] for first, _ in pairs], any((a[0] != b[0]).any() for a, b in pairs)


def _variants(
    dataset: Any, settings: list[dict[str, Any]] | None, depth: int
) -> Iterator[tuple[Any, bool]]:
    """Yield copies with an attribute as in `settings`, or without those with one switched off."""
    for name, value in getattr(dataset, "__dict__", {}).items():
        others: list[Any] = []
        if settings is None:
            others = [None, lambda x: x] if callable(value) else [False] * (value is True)
        elif callable(value) or isinstance(value, int | float | str):
            others = [each[name] for each in settings if each.get(name, value) is not value]
        yield from ((_with(dataset, name, other), callable(value)) for other in others)
    for name, inner in _wrapped(dataset).items() if depth else ():
        for each, may_move_targets in _variants(inner, settings, depth - 1):
            yield _with(dataset, name, each), may_move_targets
        if settings is None:
            yield inner, True


def _with(dataset: Any, name: str, value: Any) -> Any:
    vars(changed := copy.copy(dataset))[name] = value
    return changed


def _layers(dataset: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """Yield a Dataset and those that it wraps."""
    if hasattr(dataset, "__dict__"):
        yield dataset
    for inner in _wrapped(dataset).values() if depth else ():
        yield from _layers(inner, depth - 1)


def _wrapped(dataset: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in getattr(dataset, "__dict__", {}).items()
        if hasattr(value, "__len__") and hasattr(value, "__getitem__")
        if not (hasattr(value, "dtype") or isinstance(value, str | dict | range))
    }
