"""From a table's columns to a model's inputs, fitted on training rows alone.

A `Profile` is what some rows reveal. Profiles add up, so nodes that each send their own arrive at
the preprocessing that one file of all rows would give.
"""

import math
from collections import defaultdict
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedlab.config.schema import NonNegative, Section, Whole
from fedlab.core.memory import require_memory
from fedlab.data.outliers import FEWEST, drawn_in, without_outliers
from fedlab.readers.dataset import Column
from fedlab.support.errors import InputError, listing

MOST_NUMBERS = 500_000_000  # rows times inputs
_SUSPECT_RATIO = 15
_LEAST_SPREAD = 1e-9  # of the mean: below it a column is constant, but for rounding


class Moments(Section):
    count: Whole = 0
    mean: float = 0.0
    squares: NonNegative = 0.0  # about the mean
    has_outliers: bool = False  # which the three numbers above leave out

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        known = values[~np.isnan(values)]
        if not len(known):
            return cls()
        with np.errstate(over="ignore"):
            mean, squares = known.mean(), np.square(known - known.mean()).sum()
        if not math.isfinite(squares):
            raise InputError(f"The number {np.abs(known).max():g} is too large to standardise.")
        return cls(count=len(known), mean=mean, squares=squares)

    @classmethod
    def of_usual(cls, values: NDArray[Any], most_left_out: float = math.inf) -> Self:
        whole, usual = cls.of(values), cls.of(without_outliers(values))
        if 0 < whole.count - usual.count <= most_left_out:
            return usual.model_copy(update={"has_outliers": True})
        return whole

    def __add__(self, other: "Moments") -> "Moments":
        if not (count := self.count + other.count):
            return self
        shift, share = other.mean - self.mean, other.count / count
        squares = self.squares + other.squares + shift**2 * self.count * share
        mean, outliers = self.mean + shift * share, self.has_outliers or other.has_outliers
        return Moments(count=count, mean=mean, squares=squares, has_outliers=outliers)

    def standardised(self, values: NDArray[Any]) -> NDArray[Any]:
        standard = (values - self.mean) / self.spread
        return drawn_in(standard) if self.has_outliers else standard

    def rest_on(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return those of the `values` from which these moments were made."""
        usual = without_outliers(values) if self.has_outliers else values
        return usual[~np.isnan(usual)]

    @property
    def is_constant(self) -> bool:
        return math.sqrt(self.squares / max(self.count, 1)) <= _LEAST_SPREAD * abs(self.mean)

    @property
    def spread(self) -> float:
        return 1.0 if self.is_constant else math.sqrt(self.squares / self.count)


class Feature(Section):
    name: str
    moments: Moments = Moments()
    categories: list[str] = Field(default=[], max_length=100_000)
    has_gaps: bool = False

    @property
    def inputs(self) -> list[str]:
        """A column without a value in any training row gives none."""
        own = [self.name] * bool(self.moments.count) + [f"{self.name}={c}" for c in self.categories]
        return own + [f"{self.name} is missing"] * bool(own and self.has_gaps)


class Profile(Section):
    features: list[Feature]  # none if the inputs are texts
    target: Moments | None  # if it is a number that the model predicts in standard units
    targets: list[Moments] = []  # in its place, if there are several  # noqa: RUF012

    @classmethod
    def of(
        cls, columns: list[Column], x: NDArray[Any], y: NDArray[Any] | None, robust: bool = False
    ) -> Self:
        """With `robust`, outliers set no scale. A target's are left out only if they are few:
        more are a long tail, which the model is meant to predict.
        """
        of_input = Moments.of_usual if robust else Moments.of
        of_target = partial(Moments.of_usual, most_left_out=FEWEST - 1) if robust else Moments.of
        features = []
        for column, values in zip(columns, x.T):
            if column.categories is None:
                gaps = bool(np.isnan(values).any())
                features.append(Feature(name=column.name, moments=of_input(values), has_gaps=gaps))
            else:
                seen = {column.categories[place] for place in np.unique(values).astype(int)}
                named = sorted(seen - {""})
                features.append(Feature(name=column.name, categories=named, has_gaps="" in seen))
        if y is not None and y.ndim > 1:
            return cls(features=features, target=None, targets=list(map(of_target, y.T)))
        return cls(features=features, target=None if y is None else of_target(y))

    def __add__(self, other: "Profile") -> "Profile":
        theirs, features = {feature.name: feature for feature in other.features}, []
        if odd := sorted(theirs.keys() ^ {feature.name for feature in self.features}):
            raise InputError(f"Not every node has the column {listing(odd)}. Set data.ignore.")
        for ours in self.features:
            match = theirs[ours.name]
            moments, categories = (
                ours.moments + match.moments,
                {*ours.categories, *match.categories},
            )
            if moments.count and categories:
                raise InputError(
                    f"The column {ours.name} holds numbers on one node and text on another."
                )
            gaps = ours.has_gaps or match.has_gaps
            features.append(
                Feature(
                    name=ours.name, moments=moments, categories=sorted(categories), has_gaps=gaps
                )
            )
        return Profile(
            features=features,
            target=self.target and other.target and self.target + other.target,
            targets=[ours + theirs for ours, theirs in zip(self.targets, other.targets)],
        )

    @property
    def inputs(self) -> list[str]:
        return [name for feature in self.features for name in feature.inputs]

    @property
    def target_spread(self) -> float:
        return self.target.spread if self.target else 1.0

    @property
    def standard_units(self) -> list[tuple[float, float]]:
        """The mean and the spread of each target that the model predicts in standard units."""
        return [(each.mean, each.spread) for each in self._all_targets]

    @property
    def _all_targets(self) -> list[Moments]:
        return [self.target] if self.target else self.targets

    def training_targets(self, standard: NDArray[Any]) -> NDArray[Any]:
        """Draw in the outliers among standardised targets. Those that are scored stay true."""
        outliers = [each.has_outliers for each in self._all_targets]
        return np.where(outliers, drawn_in(standard), standard) if any(outliers) else standard

    def without_rare_numbers(self, x: NDArray[Any]) -> "Profile":
        """Leave out the columns whose mean would show the values of a few rows of `x`."""
        features = [
            Feature(name=each.name, has_gaps=True)
            if each.moments.count and _is_rare(each.moments.rest_on(own))
            else each
            for each, own in zip(self.features, x.T)
        ]
        return self.model_copy(update={"features": features})

    def outlier_notes(self) -> list[str]:
        places = [f"the column {each.name}" for each in self.features if each.moments.has_outliers]
        places += ["the label"] * any(each.has_outliers for each in self._all_targets)
        note = (
            f"Some values lie far from the rest in {listing(places)}. They set no scale, and the "
            "model trains on them drawn in towards the others. Check that they are right."
        )
        return [note] * bool(places)

    def notes(self) -> list[str]:
        if self.features and not self.inputs:
            raise InputError("No column has a value in any training row.")
        empty = [feature.name for feature in self.features if not feature.inputs]
        note = "These columns are empty or constant in training, or almost, and unused: "
        note += f"{listing(empty)}."
        return [note] * bool(empty)

    def transform(self, columns: list[Column], x: NDArray[Any], dtype: str) -> NDArray[Any]:
        """Numbers are standardised, and an unknown category is all zeros.

        An empty cell gives -0.0, which a model takes for 0, and by which a rule knows it.
        """
        if not self.features:
            return x.astype(dtype)
        _require_room(len(x), len(self.inputs))
        places = {column.name: place for place, column in enumerate(columns)}
        out, at = np.zeros((len(x), len(self.inputs)), dtype), 0
        for feature in (feature for feature in self.features if feature.inputs):
            values, own = x[:, places[feature.name]], columns[places[feature.name]].categories
            block = out[:, at : (at := at + len(feature.inputs))]
            if own is None:
                gaps = np.isnan(values)
                block[:, 0] = feature.moments.standardised(values) if feature.moments.count else 0
            else:
                known = {name: place for place, name in enumerate(feature.categories)}
                hot = np.array([known.get(name, -1) for name in own])[values.astype(int)]
                gaps = np.array([not name for name in own])[values.astype(int)]
                block[hot >= 0, hot[hot >= 0]] = 1
            block[gaps] = -0.0
            if feature.has_gaps:
                block[:, -1] = gaps
        return out


def _is_rare(values: NDArray[Any]) -> bool:
    """Return whether few rows have a value, or all but a few have the same. A flag shows none."""
    distinct, counts = np.unique(values, return_counts=True)
    is_flag = set(distinct) <= {0, 1}
    return bool(counts.sum() < FEWEST or (0 < counts.sum() - counts.max() < FEWEST and not is_flag))


def require_room(columns: list[Column], rows: int) -> None:
    """Refuse a table that one-hot coding would make too large, before any of it is coded."""
    _require_room(rows, sum(len(column.categories or " ") for column in columns))


def _require_room(rows: int, inputs: int) -> None:
    advice = "Leave out columns with many categories, by data.ignore."
    if rows * inputs > MOST_NUMBERS:
        raise InputError(
            f"{rows:,} rows of {inputs:,} inputs are more than {MOST_NUMBERS:,} numbers. {advice}"
        )
    require_memory(4 * rows * inputs, f"A table of {rows:,} rows and {inputs:,} inputs")


def unit_notes(profiles: dict[str, Profile]) -> list[str]:
    """Names the columns whose size differs so much between sources that their units may."""
    sizes: dict[str, dict[str, float]] = defaultdict(dict)
    for source, profile in profiles.items():
        for feature in profile.features:
            if (own := feature.moments).count >= 3 and own.mean:
                sizes[feature.name][source] = math.hypot(own.mean, (own.squares / own.count) ** 0.5)
    notes = []
    for name, found in sizes.items():
        low, high = min(found, key=found.__getitem__), max(found, key=found.__getitem__)
        if found[high] > _SUSPECT_RATIO * found[low]:
            notes.append(
                f"{name} is about {found[high]:.3g} in {high} and {found[low]:.3g} in {low}. "
                "Are the units, the % signs and the decimal marks the same?"
            )
    return notes
