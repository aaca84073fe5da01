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
    """Return a copy that is read as the test sets are, and draws no random numbers.

    It differs in one attribute, such as `transform` or `augment`, and must give the same targets.
    """
    if isinstance(dataset, ConcatDataset):
        parts = [untransformed(each, tests, layout) for each in dataset.datasets]
        return None if any(each is None for each in parts) else ConcatDataset(parts)
    probes = np.unique(np.linspace(0, len(dataset) - 1, min(len(dataset), _PROBED)).astype(int))
    targets, draws = _probe(dataset, probes, layout)
    if not draws:
        return dataset
    settings = [vars(each) for test in tests for each in _layers(test)]
    for variant in _variants(dataset, settings, _DEPTH):
        with suppress(Exception):  # most variants are no working Dataset
            own, draws = _probe(variant, probes, layout)
            # A flag may choose other samples too. A mask changes with the transform.
            is_alike = layout.target.size > 1 or np.array_equal(own, targets)
            if is_alike and not draws and len(variant) == len(dataset):
                return variant
    return None


def _probe(dataset: Any, items: Any, layout: SampleLayout) -> tuple[list[Any], bool]:
    """Return these items' targets, and whether reading them drew random numbers."""
    with global_rng.seeded(0):
        before = global_rng.snapshot()
        targets = [np.array(take_apart(dataset[int(item)], layout, True)[1]) for item in items]
        return targets, global_rng.snapshot() != before


def _variants(dataset: Any, settings: list[dict[str, Any]], depth: int) -> Iterator[Any]:
    own = getattr(dataset, "__dict__", {})
    for name, value in own.items():
        if callable(value) or isinstance(value, bool):
            for other in (each[name] for each in settings if name in each):
                if other is not value:
                    yield _with(dataset, name, other)
    for name, inner in _wrapped(dataset).items() if depth else ():
        yield from (_with(dataset, name, each) for each in _variants(inner, settings, depth - 1))
        yield inner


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
