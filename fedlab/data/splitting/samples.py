"""Splits a data set of tables, arrays or images, in a simulation or on one real node.

The test set follows from the data and the seed alone. Groups and copies stay on one side of every
split: they are held out whole, or else they leave the held-out samples and are counted.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.core.randomness import Stream
from fedlab.data.dealing import ranks
from fedlab.data.splitting import holding
from fedlab.data.splitting.copies import find_copies
from fedlab.data.splitting.near_copies import MOST_SAMPLES, connected, find_near_copies, scattered
from fedlab.readers import hashing
from fedlab.readers.dataset import Dataset, Hashes, Indices, Samples
from fedlab.readers.evidence import repeat
from fedlab.support.errors import InputError
from fedlab.support.units import counted

_MOST_JUDGED = 200  # clients whose copies are also judged from their own rows, as a node would


@dataclass(frozen=True)
class Splitter:
    """Rows are positions in `dataset.train`, except those of a data set's own test set."""

    dataset: Dataset
    seed: int
    notes: list[str]
    protocol: int = 2
    may_have_copies: bool = True
    is_natural: bool = False  # whether the run's clients are those that the data names
    finds_groups: bool = True
    is_one_node: bool = False  # of several, whose samples it cannot see

    @property
    def regrouped(self) -> bool:
        """Whether any samples are bound together, or an identifier was found."""
        return self.dataset.had_identifiers or has_repeats(self._units)

    def group_size(self, rows: Indices) -> float:
        """Return the mean, over these test samples, of the size of each one's group among them."""
        offset = 0 if self.dataset.test is None else len(self.dataset.train.y)
        sizes = np.unique(self._units[rows + offset], return_counts=True)[1]
        return float(sizes @ sizes / len(rows)) if len(rows) else 1.0

    def train_and_test(self, share: float | None) -> tuple[Indices, Indices]:
        """Hold out `share`, or check the data set's own test set if that is None."""
        samples = self.dataset.train
        rows = np.arange(len(samples.y))
        self._note_copies()
        self._note_groups()
        if share is None:
            others = np.arange(len(rows), len(self._units))
            return rows, self._unseen(others, rows, "test") - len(rows)
        # Protocol 1 went by class wherever the clients were dealt anew.
        by_client = samples.client is not None and (self.protocol > 1 or self.is_natural)
        return self._split(rows, samples.client if by_client else None, share, "test")

    def train_and_validation(
        self, rows: Indices, owners: Indices, share: float
    ) -> tuple[Indices, Indices]:
        """Hold out `share` of each client's training rows."""
        return self._split(rows, owners, share, "validation")

    def _split(
        self, rows: Indices, owners: Indices | None, share: float, purpose: str
    ) -> tuple[Indices, Indices]:
        samples, units = self.dataset.train, self._units[rows]
        clients = np.zeros(len(rows), np.int64) if owners is None else owners
        if samples.time is not None:
            # Dealt clients share one clock. Named ones each have their own, as nodes do.
            sites = np.zeros_like(clients) if samples.client is None else samples.client[rows]
            held = holding.by_time(sites, samples.time[rows], share)
            held = holding.leaving_some(held, clients, rows, -samples.time[rows])
            trained, scored = rows[~held], rows[held]
            if overlap := self.dataset.overlap:  # the first windows share a part with trained ones
                latest = np.full(sites.max() + 1, -np.inf)
                np.maximum.at(latest, sites[~held], samples.time[trained])
                scored = scored[samples.time[scored] > latest[sites[held]] + overlap]
            return trained, self._unseen(scored, trained, purpose)
        lots = self._lots(rows, owners, purpose)
        is_by_content = samples.client is not None and self.protocol > 1
        if samples.client is not None and is_by_content:
            sites = samples.client[rows]
            held = holding.by_lot(sites, units, lots := lots / 2.0**64, share)
        else:
            strata = samples.y[rows] if owners is None else owners
            held = holding.by_share(strata, units, lots, share)
        held = holding.leaving_some(held, clients, units, lots)
        if not held.any() and len(np.unique(units)) <= len(np.unique(clients)) < len(rows):
            raise InputError(
                f"No {purpose} samples can be held out: all of each client's samples are copies "
                f"of one, or have the same {self.dataset.grouped_by}."
            )
        if not (is_by_content and self.is_one_node):
            return rows[~held], rows[held]
        # Another node may have the same sample, and will go by its lot.
        if (lots < share).all():
            raise InputError(
                f"By chance, all of this node's samples are held out as {purpose} samples. Lower "
                f"data.{purpose}, or change partition.seed."
            )
        return rows[~held], rows[held & (lots < share)]

    def _lots(self, rows: Indices, owners: Indices | None, purpose: str) -> NDArray[Any]:
        samples, stream = self.dataset.train, Stream.of(self.seed).child("data", purpose)
        if samples.client is None or (self.protocol == 1 and not self.is_natural):
            return stream.generator().random(len(rows))
        if self.protocol == 1:
            assert owners is not None
            keys = (owners << 32) + ranks(owners, np.arange(len(owners)))
            return Stream.of(self.seed, clients=keys).child("data", purpose).keys
        return Stream.of(self.seed, clients=self._identities[rows]).child("data", purpose).keys

    @cached_property
    def _identities(self) -> Hashes:
        """What a sample's lot follows from, so that a node draws it without the others' rows."""
        samples = self.dataset.train
        assert samples.client is not None
        count = len(samples.y)
        content = self._hashes[:count] if samples.content is None else samples.content
        alike = np.unique(content + samples.client.astype(np.uint64), return_inverse=True)[1]
        # Samples that are equal by nature each have a lot. Copies have the first one's.
        occurrence = ranks(alike, np.arange(count)) * (self._copies[:count] == np.arange(count))
        own = Stream(content).child("content").keys + occurrence.astype(np.uint64)
        own = own if samples.group is None else np.where(samples.group, samples.group, own)
        of_units = np.full(len(self._units), np.iinfo(np.uint64).max)
        np.minimum.at(of_units, self._units[:count], own)
        return of_units[self._units[:count]]

    def _unseen(self, held: Indices, train: Indices, purpose: str) -> Indices:
        """Return those of the held-out rows whose group or copy is not trained on."""
        is_copy = self._copied(held, train, purpose)
        is_known = self._known(held, train) & ~is_copy
        causes = {
            "are copies of training samples": int(is_copy.sum()),
            f"have a {self.dataset.grouped_by} that training samples have too": int(is_known.sum()),
        }
        found = " and ".join(f"{count} {cause}" for cause, count in causes.items() if count)
        if found and (is_copy | is_known).all():
            way_out = " To score later samples of known ones, set data.group=none."
            if self.dataset.train.time is not None:
                way_out = f" To score new ones, leave out data.time and ignore its column.{way_out}"
            way_out *= bool(is_known.any())
            raise InputError(
                f"Of the {len(held)} {purpose} samples, {found}. None is left.{way_out}"
            )
        if found:
            self.notes.append(f"Of the {len(held)} {purpose} samples, {found}. Those are left out.")
        return held[~(is_copy | is_known)]

    def _copied(self, held: Indices, train: Indices, purpose: str) -> holding.Marks:
        return np.isin(self._copies[held], self._copies[train])

    def _known(self, held: Indices, train: Indices) -> holding.Marks:
        if (groups := self._joined("group")) is None:
            return np.zeros(len(held), bool)
        return np.isin(groups[held], groups[train]) & (groups[held] != 0)

    @property
    def _copy_note(self) -> str:
        rows = np.arange(len(self.dataset.train.y))
        if not (count := int((self._copies[rows] != rows).sum())):
            return ""
        return f"The data has {counted(count, 'sample')} equal or almost equal to an earlier one."

    def _note_copies(self) -> None:
        if found := self._copy_note:
            self.notes.append(f"{found} Such copies stay on one side of every split.")

    def _note_groups(self) -> None:
        if (groups := self.dataset.train.group) is not None:
            named = groups[groups != 0]
            if (count := len(np.unique(named))) < len(named):
                self.notes.append(
                    f"The samples of each {self.dataset.grouped_by} stay on one side of every "
                    f"split. There are {count} such groups. If that is wrong, set data.group."
                )

    @cached_property
    def _units(self) -> Indices:
        """Number the sets of samples that copies and groups connect."""
        if (groups := self._joined("group")) is None:
            return self._copies
        _, first, places = np.unique(groups, return_index=True, return_inverse=True)
        own = np.arange(len(groups))
        links = np.append(self._copies, np.where(groups, first[places], own))
        return connected(np.tile(own, 2), links, len(own))

    @cached_property
    def _copies(self) -> Indices:
        """For each training sample and then each test sample, the first of its copies."""
        own = np.arange(sum(len(each.y) for each in self._parts))
        if self.protocol == 1 or not self.may_have_copies:
            return own
        if self.dataset.copies is not None:
            return self.dataset.copies
        copies = self._exact_copies(own)
        groups = self._joined("group")
        if not self.finds_groups or (groups is not None and repeat(groups)):
            return copies  # almost equal samples stand in for the groups that nothing names
        distinct, places = np.unique(copies, return_inverse=True)
        if len(distinct) > MOST_SAMPLES or len(np.unique(self._hashes)) < len(distinct):
            return copies  # where equal rows are natural, so are close ones
        x, columns = self._joined("x"), self.dataset.columns
        assert x is not None
        x = x if len(distinct) == len(x) else x[distinct]
        x = scattered(x, columns) if columns else x
        return distinct[find_near_copies(x, len(self.dataset.classes), x.ndim == 2)][places]

    def _exact_copies(self, own: Indices) -> Indices:
        if not has_repeats(hashes := self._hashes):
            return own
        x, values, clients = self._joined("x"), self._joined("values"), self._joined("client")
        labels = self._joined("y") if values is None else values
        assert x is not None
        assert labels is not None
        if labels.ndim > 1:  # a checksum of each target, which a float32 can hold
            labels = hashing.of_rows(labels) >> np.uint64(40)
        if columns := self.dataset.columns:  # the order of a file's columns makes no difference
            x = x[:, np.argsort([column.name for column in columns])]
            hashes = hashing.of_rows(x)
        copies = find_copies(x, labels, hashes)
        if (copies == own).all() and clients is not None and clients.max() < _MOST_JUDGED:
            for rows in holding.rows_by(clients):
                copies[rows] = rows[find_copies(x[rows], labels[rows], hashes[rows])]
        return copies

    @cached_property
    def _hashes(self) -> Hashes:
        return np.concatenate([hashing.of_rows(each.x) for each in self._parts])

    @property
    def _parts(self) -> list[Samples]:
        return [each for each in (self.dataset.train, self.dataset.test) if each is not None]

    def _joined(self, name: str) -> NDArray[Any] | None:
        arrays = [getattr(each, name) for each in self._parts]
        if name == "group" and arrays[0] is not None and arrays[-1] is None:
            arrays[-1] = np.zeros(len(self._parts[-1].y), np.uint64)
        if any(array is None for array in arrays):
            return None
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def has_repeats(values: NDArray[Any]) -> bool:
    """By sorting, which for millions of values is many times quicker than np.unique's hashing."""
    return not np.diff(np.sort(values)).all()
