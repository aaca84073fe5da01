"""Reads the items of the user's Datasets, with the global random generators seeded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedlab.core import global_rng
from fedlab.data.datasets.items import Array, require_exact, take_apart
from fedlab.data.datasets.sources import Sources
from fedlab.data.datasets.untransformed import untransformed
from fedlab.readers import hashing
from fedlab.readers.dataset import Hashes, Indices, Reader
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError, describe

_REREAD = 4  # items of each chunk, to find randomness that fedlab cannot seed
_PROBED, _PASSES = 64, 16


class ItemReader(Reader):
    """Several Datasets, one after another. Only one thread is in them at a time."""

    is_exclusive = True
    layout: SampleLayout
    survey_seed = 0  # under which every item gets the same random transform

    def __init__(self, sources: Sources, what: str, labelled: bool = True) -> None:
        self.sources, self._what, self._labelled = list(sources.items()), what, labelled
        self.starts = np.cumsum([0, *map(len, sources.values())])
        if not self.starts[-1]:
            raise InputError(f"{what} has no items.")
        # The survey collects these fields' values, and labels that are text under the name "".
        self.noted: dict[str, list[str]] = defaultdict(list)
        self._fields, self._is_float32 = list[str](), False

    def expect(self, layout: SampleLayout, fields: Sequence[str], dtype: str) -> None:
        self.layout, self.shape = layout, layout.input_shape
        self._fields, self._is_float32 = list(fields), dtype == "float32"

    def place(self, item: int) -> str:
        source = np.searchsorted(self.starts, item, "right") - 1
        name = self.sources[source][0]
        whose = f"{self._what} of client {name}" if name else self._what
        return f"{whose}, item {item - self.starts[source]}"

    @contextmanager
    def blaming(self, item: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"it raised {describe(error)}"
            raise InputError(f"{self.place(item)}: {cause}") from error

    def item(self, item: int) -> Any:
        source = np.searchsorted(self.starts, item, "right") - 1
        return self.sources[source][1][int(item - self.starts[source])]

    def read(self, items: Indices, seed: int) -> tuple[Array, Array | None]:
        with global_rng.seeded(seed) if self.draws else global_rng.lock:
            return self._stacked([self._parts(item) for item in items])

    def survey(self, items: Indices) -> tuple[Array, Array | None]:
        def seeded_alike(item: int) -> tuple[Array, Array | None, dict[str, str]]:
            with global_rng.seeded(self.survey_seed):
                return self._parts(item)

        if not self.draws:
            with global_rng.seeded(self.survey_seed):
                before, parts = global_rng.snapshot(), [self._parts(item) for item in items]
                self.draws = global_rng.snapshot() != before
        if self.draws:
            parts = list(map(seeded_alike, items))
        for item, (first, *_) in zip(items[:_REREAD], parts):
            self.is_repeatable &= np.array_equal(first, seeded_alike(item)[0], equal_nan=True)
        for *_, noted in parts:
            for name, value in noted.items():
                self.noted[name].append(value)
        x, y = self._stacked(parts)
        if self._is_float32:
            require_exact(x, self.layout)
        return x, y

    def untransformed(self, test: "ItemReader | None") -> "ItemReader | None":
        """Return a reader of the same items without their random transform, if one can be had."""
        tests = [each for _, each in test.sources] if test else []
        plain = {name: untransformed(each, tests, self.layout) for name, each in self.sources}
        if any(each is None for each in plain.values()):
            return None
        reader = ItemReader(plain, self._what)
        reader.layout, reader.shape = self.layout, self.shape
        return reader

    def seed_that_shows(self, contents: Hashes | None, passes: int = _PASSES) -> int | None:
        """Return a seed under which some item is among `contents`, as an unflipped one may be."""
        known = set() if contents is None else set(contents.tolist())
        items = np.unique(np.linspace(0, self.starts[-1] - 1, _PROBED).astype(np.int64))
        # A seed for each draw, since a crop and a flip leave one image in 162 as it was.
        for seed, item in enumerate(np.tile(items, passes)[:, None]):
            if int(hashing.of_rows(self.read(item, seed)[0])[0]) in known:
                return seed
        return None

    def _parts(self, number: int) -> tuple[Array, Array | None, dict[str, str]]:
        with self.blaming(number):
            x, y = take_apart(item := self.item(number), self.layout, self._labelled)
            noted = {name: str(np.asarray(item[name]).item()) for name in self._fields}
        if y is not None and y.dtype.kind == "U":
            y, noted[""] = None, str(y)
        # Copies, because a Dataset may fill the same buffer for every item.
        return x.copy(), None if y is None else y.copy(), noted

    def _stacked(self, parts: Sequence[Sequence[Any]]) -> tuple[Array, Array | None]:
        x, y, _ = zip(*parts)
        return np.stack(x).reshape(len(x), *self.shape), None if y[0] is None else np.stack(y)
