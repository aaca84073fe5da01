"""What a node with files of its own tells about them. None of it rests on too few rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.config.schema import Config
from fedlab.core.disclosure import Refusal
from fedlab.data.census import MINIMUM_HELP
from fedlab.data.federated import FederatedData
from fedlab.data.preprocessing import Moments, Profile
from fedlab.method.client import Update
from fedlab.readers.tables.grids import plain
from fedlab.readers.tables.identifiers import names_a_person
from fedlab.scoring.measure import Measure
from fedlab.scoring.measuring import LABEL_SHARES, told_rows
from fedlab.tasks.class_counts import hide_small_counts

_MANY_PEOPLE = 10  # a label such as subject or animal with fewer classes names kinds


def without_small_splits(data: FederatedData, min_rows: int, needs_all: bool) -> FederatedData:
    """Empty the held-out splits that are too small to be scored, so that no method reads them."""
    splits = {}
    for split, shards in data.splits.items():
        is_small = len(shards.y) < min_rows
        if is_small and (split == "train" or needs_all):
            raise Refusal(
                f"Its {split} split has fewer than {min_rows} samples, which is its minimum. It "
                f"needs more data or other shares. {MINIMUM_HELP}"
            )
        splits[split] = shards.taken(np.arange(0), 0 * shards.sizes) if is_small else shards
    return replace(data, splits=splits)


def named_classes(data: FederatedData, min_rows: int, config: Config) -> list[str]:
    if data.is_public or not data.classes:
        return data.classes
    label = plain(getattr(config.data, "label", None) or "")
    if min_rows > 1 and names_a_person(label) and len(data.classes) >= _MANY_PEOPLE:
        return []
    counts = _class_counts(data, *data.splits).tolist()
    return [name for name, count in zip(data.classes, counts) if count >= min_rows]


def told_profile(data: FederatedData, min_rows: int) -> Profile | None:
    """Return the profile without rare categories, and without moments of a few values."""
    if data.profile is None or data.raw_columns is None or data.is_public:
        return data.profile  # a series has no gaps, so each of its moments rests on all rows
    train = data.splits["train"]
    cells = dict(zip((column.name for column in data.raw_columns), train.x.cpu().numpy().T))
    categories, features = dict(data.raw_columns), []
    for feature in data.profile.features:
        values, told = cells[feature.name], dict[str, Any]()
        if (names := categories[feature.name]) is None:
            told["moments"] = _told_moments(feature.moments, values, min_rows)
        else:
            counts = dict(zip(names, np.bincount(values.astype(int), minlength=len(names))))
            told["categories"] = [name for name in feature.categories if counts[name] >= min_rows]
            # However many rows a patient has, they are one person's.
            if min_rows > 1 and names_a_person(feature.name) and len(feature.categories) > 2:
                told["categories"] = []
        features.append(feature.model_copy(update=told))
    target = data.profile.target
    target = target and _told_moments(target, train.y.cpu().numpy(), min_rows)
    columns = zip(data.profile.targets, np.atleast_2d(train.y.cpu().numpy().T))
    targets = [_told_moments(moments, values, min_rows) for moments, values in columns]
    return data.profile.model_copy(
        update={"features": features, "target": target, "targets": targets}
    )


def _told_moments(moments: Moments, values: NDArray[Any], min_rows: int) -> Moments:
    """Where all but a few rows have one value, the mean and the variance would give those few."""
    distinct, counts = np.unique(moments.rest_on(values), return_counts=True)
    if counts.sum() < min_rows:
        return Moments()
    if counts.max() >= min_rows > counts.sum() - counts.max() > 0:
        return Moments(count=int(counts.sum()), mean=float(distinct[counts.argmax()]))
    return moments


def told_range(data: FederatedData, min_rows: int, config: Config) -> tuple[float, float]:
    """Return (0, 1) if all inputs lie within it, and else powers of two around nearly all rows.

    The true extremes are somebody's own values.
    """
    if data.profile:
        return 0, 0
    least, most = data.value_range()
    low, high = 0.0, 1.0
    if least < 0 or most > 1:
        lows, highs = torch.cat([shards.ends() for shards in data.splits.values()]).double().T
        low = -_power_of_two(-float(lows.kthvalue(min_rows).values))
        high = _power_of_two(-float((-highs).kthvalue(min_rows).values))
        high = max(high, 1 if low else 2)
    if isinstance(clip := config.attack.clip, tuple):  # the node holds its own rows against it
        return min(max(low, clip[0]), clip[1]), max(min(high, clip[1]), clip[0])
    return low, high


def _power_of_two(value: float) -> float:
    """Return the next one up, or 0 for a value that is not positive."""
    return 2.0 ** math.ceil(math.log2(value)) if value > 0 else 0.0


def told_scores(
    update: Update, data: FederatedData, measures: Sequence[Measure], min_rows: int
) -> Update:
    """Return an evaluation without the sums of an emptied split, and without small counts."""
    withheld = [f"{split}/" for split, shards in data.splits.items() if not len(shards.y)]
    if data.classes and _class_counts(data, "train").max() < min_rows:
        withheld.append("commonest")
    scalars, arrays = (
        {name: value for name, value in sent.items() if not name.startswith(tuple(withheld))}
        for sent in (update.scalars, update.arrays)
    )
    if (shares := arrays.get(LABEL_SHARES)) is not None:
        few = (min_rows - 0.5) / len(data.splits["train"].y)
        arrays[LABEL_SHARES] = shares.masked_fill(shares > 1 - few, 1).masked_fill(shares < few, 0)
    ragged, marks = told_rows(measures, update.ragged, data.splits, min_rows)
    return replace(
        update, scalars=scalars | marks, arrays=hide_small_counts(arrays, min_rows), ragged=ragged
    )


def _class_counts(data: FederatedData, *splits: str) -> torch.Tensor:
    labels = torch.cat([data.splits[split].y for split in splits])
    return labels.bincount(minlength=len(data.classes))
