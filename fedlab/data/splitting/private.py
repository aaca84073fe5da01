"""Splits the user's own data under differential privacy.

Epsilon bounds what one unit changes by being trained on or scored. If it could also move other
units to another side or client, it would change more. So here a unit's place follows from that
unit and the seed, and from no quota, cut or search over the others.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.config.schema import Config
from fedlab.core.randomness import Stream
from fedlab.data.dealing import ranks
from fedlab.data.partitions import ByFeatures, ByPartitioner, Deal, Iid, Selection
from fedlab.data.splitting.holding import Marks
from fedlab.data.splitting.samples import Splitter, has_repeats
from fedlab.readers import hashing
from fedlab.readers.dataset import Dataset, Hashes, Indices, OwnData, Samples
from fedlab.support.errors import InputError

_TOGETHER = 10  # equal samples that share a lot; more are taken to be equal by nature
_MOST_COPIED = 0.05  # of the held-out samples
_STAND_INS = 100  # of each class, for each client
_WHY = "Under privacy, no sample may decide where another one goes."


def splits_privately(config: Config, is_natural: bool, own: OwnData | None) -> bool:
    if not (config.has_secret_noise and config.data.is_own_files and config.protocol > 1):
        return False
    # privacy=dp protects whole clients: a node sees no other's rows, and dealt ones are made up.
    return config.protects_records or (is_natural and not own)


def with_stated_groups(config: Config, dataset: Dataset, own: OwnData | None) -> Dataset:
    """Refuse what would let one unit move others. Groups that were only found are among that."""
    keys = config.data.as_dict()
    if keys["max_train"] or keys["max_test"]:
        raise InputError(f"{_WHY} Leave out data.max_train and data.max_test.")
    if isinstance(config.partition, ByFeatures | ByPartitioner):
        raise InputError(f"{_WHY} Choose another partition than {config.partition.name}.")
    if (own and own.group) or keys["group"] or (groups := dataset.train.group) is None:
        return dataset
    if dataset.test and dataset.test.group is not None:
        groups = np.append(groups, dataset.test.group)
    if has_repeats(groups[groups != 0]):
        where = "the policy's group, or data.group" if own else "data.group"
        raise InputError(
            f"Several samples have the same {dataset.grouped_by}, and seem to belong together. "
            f"Under privacy, that must be stated in {where}, by the name of the column or array, "
            "or by a pattern for files' names. If they are independent, set that to none."
        )
    test = dataset.test and replace(dataset.test, group=None)
    return replace(dataset, train=replace(dataset.train, group=None), test=test)


def require_one_client_each(dataset: Dataset) -> None:
    """Each client accounts for itself, so a patient at two would spend both their epsilons."""
    pairs = [
        np.c_[each.group, each.client.astype(np.uint64)][each.group != 0]
        for each in (dataset.train, dataset.test)
        if each and each.group is not None and each.client is not None
    ]
    if pairs and has_repeats(np.unique(np.concatenate(pairs), axis=0)[:, 0]):
        raise InputError(
            f"The same {dataset.grouped_by} occurs at several clients, and their epsilons would "
            "add up for that patient. Keep each patient's samples at one client. If each client "
            "numbers its own patients, put the client's name before the numbers."
        )


@dataclass(frozen=True)
class PrivateSplitter(Splitter):
    protects_records: bool = True  # or else whole clients
    has_noisy_scores: bool = False

    def dealt(self, partition: Iid, clients: int, rng: np.random.Generator) -> Dataset:
        """Return the data set with a client for each sample.

        The partition deals out stand-ins, and each unit goes where a random one of its class went.
        """
        classes, each = len(self.dataset.classes), _STAND_INS * clients
        labels = np.arange(classes).repeat(each)
        stand_ins = Selection(Samples(labels, labels), np.arange(len(labels)), None)
        deal = Deal(stand_ins, stand_ins, clients, rng, self.protocol, [])
        owners = partition.owners(deal).reshape(classes, each)

        def owned(samples: Samples, identities: Hashes) -> Samples:
            labels = samples.y
            if samples.group is not None:  # a group goes by its lowest class
                places = np.unique(samples.group, return_inverse=True)[1]
                np.minimum.at(lowest := np.full(len(labels), classes), places, labels)
                labels = np.where(samples.group, lowest[places], labels)
            lots = self._drawn(identities, "partition")
            return replace(samples, client=owners[labels, (lots * each).astype(np.int64) % each])

        train, test = owned(self.dataset.train, self._identities), self.dataset.test
        test = test and owned(test, self._identities_of(test))
        return replace(self.dataset, train=train, test=test)

    def _split(
        self, rows: Indices, owners: Indices | None, share: float, purpose: str
    ) -> tuple[Indices, Indices]:
        samples = self.dataset.train
        way_out = "Give a test set of its own, and leave out data.validation."
        if samples.time is not None:
            if not self.protects_records:  # each client has its own cut
                return super()._split(rows, owners, share, purpose)
            cause = "overlapping windows" if self.dataset.overlap else "data.time"
            raise InputError(f"{_WHY} A split by time would, as with {cause}. {way_out}")
        if samples.reader and samples.content is None and samples.group is None:
            raise InputError(
                f"{_WHY} So a sample goes by its content, and these are drawn at random. {way_out}"
            )
        held = self._drawn(self._identities[rows], purpose) < share
        if held.all():
            raise InputError(
                f"By chance, all samples are held out as {purpose} samples. They are too few."
            )
        return rows[~held], self._unseen(rows[held], rows[~held], purpose)

    def _drawn(self, identities: Hashes, purpose: str) -> NDArray[np.float64]:
        return Stream.of(self.seed, clients=identities).child("data", purpose).keys / 2.0**64

    @cached_property
    def _identities(self) -> Hashes:
        return self._identities_of(self.dataset.train)

    def _identities_of(self, samples: Samples) -> Hashes:
        """A sample goes by its group, or else by its inputs and its client's name.

        Samples are counted among those that are equal in everything, so it makes no difference
        which of them is the last.
        """
        content = self._content(samples)
        if samples.client is not None and self.dataset.clients:
            content = content + hashing.of_texts(self.dataset.clients)[samples.client]
        parts = (samples.x, samples.y if samples.values is None else samples.values)
        whole: Any = [content, *map(hashing.of_rows, parts)]
        groups = np.zeros_like(content) if samples.group is None else samples.group
        alike = np.unique(np.stack([*whole, groups], 1), axis=0, return_inverse=True)[1].ravel()
        later = (ranks(alike, np.arange(len(alike))) + 1 - _TOGETHER).clip(0).astype(np.uint64)
        return np.where(groups, groups, Stream(content).child("content").keys + later)

    def _content(self, samples: Samples) -> Hashes:
        if not self.dataset.columns:
            return hashing.of_rows(samples.x) if samples.content is None else samples.content
        # By name, since a category's position depends on which others occur.
        total = np.zeros(len(samples.y), np.uint64)
        for (name, categories), values in zip(self.dataset.columns, samples.x.T):
            if categories is None:
                total += hashing.of_named(name, hashing.of_numbers(values))
            else:
                total += hashing.of_named(name, hashing.of_texts(categories)[values.astype(int)])
        return total

    def _copied(self, held: Indices, train: Indices, purpose: str) -> Marks:
        """Under noisy scores, a training sample must not take a held-out one out of the score."""
        is_copy = super()._copied(held, train, purpose)
        count = int((is_copy & ~self._known(held, train)).sum())
        found = f"Of the {len(held)} {purpose} samples, {count} are copies of training samples"
        if count > (_MOST_COPIED * len(held) if self.has_noisy_scores else max(0, len(held) - 1)):
            raise InputError(
                f"{found}, or almost. Remove the copies, or name their patient in data.group. If "
                "the samples are only alike, set data.group=none."
            )
        if not self.has_noisy_scores:
            return is_copy
        self.notes.extend([f"{found}, or almost. Under noisy scores they count."] * bool(count))
        return np.zeros_like(is_copy)

    def _note_copies(self) -> None:
        if (
            self.protects_records
            and self.dataset.train.group is None
            and (found := self._copy_note)
        ):
            self.notes.append(
                f"{found} Epsilon is for one sample. If several are one patient's, name the "
                "patient in data.group."
            )
