"""`data.schema`: what is public about a data set, so that a model's shape reveals no site."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, ValidationError, model_validator

from fedlab.config.files import read_config
from fedlab.config.schema import Section
from fedlab.data.preprocessing import Feature, Moments, Profile
from fedlab.readers.dataset import Dataset, Samples
from fedlab.readers.labels import check_classes
from fedlab.readers.tables.columns import word
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError, listing

HELP = """\
Under privacy and secure sums, the classes, categories and scales must be public: taken from the \
data, they would tell of single sites. Write them in a YAML file from what is known without the \
data, and name it with data.schema:

classes: [ill, well]          # for a regression, give the label a range among the columns
columns:                      # for a table: all of its inputs
  age: {range: [18, 100]}
  ward: {categories: [east, west]}
  income: {range: [0, 9000], missing: true}"""

Names = Annotated[list[str], BeforeValidator(lambda names: _as_words(names))]


class PublicColumn(Section):
    range: tuple[float, float] | None = None
    categories: Names = []  # noqa: RUF012 (pydantic copies it)
    missing: bool = False  # whether the model gets an input that is 1 where a value is missing

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.range) == bool(self.categories):
            raise ValueError("should have either a range or categories")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("should have a range whose first number is the lower")
        return self

    @property
    def moments(self) -> Moments:
        """Those of a uniform distribution over the range."""
        low, high = self.range or (0, 0)
        return Moments(
            count=bool(self.range) * 1, mean=(low + high) / 2, squares=(high - low) ** 2 / 12
        )


class PublicSchema(Section):
    classes: Names = []  # noqa: RUF012
    columns: dict[str, PublicColumn] = {}  # noqa: RUF012

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_config(path, as_typed=True)
        if isinstance(columns := content.get("columns"), dict):
            content["columns"] = {plain(name): column for name, column in columns.items()}
        try:
            schema = cls.model_validate(content)
        except ValidationError as error:
            where = ".".join(map(str, (problem := error.errors()[0])["loc"]))
            cause = problem["msg"].removeprefix("Value error, ")
            raise InputError(
                f"{path}, {where}: {cause}. {HELP[HELP.index('classes: [') :]}"
            ) from None
        if schema.classes:
            check_classes(schema.classes)
        return schema

    def inputs(self, label: str, others: Collection[str | None]) -> list[str]:
        if not self.classes:
            self._require_range(label)
        if not (names := [name for name in self.columns if name not in others]):
            raise InputError(f"data.schema should list the table's inputs under columns. {HELP}")
        return names

    def _require_range(self, label: str) -> None:
        if not (label in self.columns and self.columns[label].range):
            raise InputError(f"data.schema needs the classes, or a range for the column {label}.")

    def conformed(self, dataset: Dataset) -> Dataset:
        """Return the data set with the schema's classes. Refuse values that the schema lacks."""
        for column in dataset.columns or ():
            known = {"", *map(str.casefold, self.columns[column.name].categories)}
            _require_known(column.categories or (), known, f"the categories of {column.name}")
        for column, values in zip(dataset.columns or (), dataset.train.x.T):
            low, high = self.columns[column.name].range or (-np.inf, np.inf)
            if ((values < low) | (values > high)).sum() > (~np.isnan(values)).sum() / 2:
                raise InputError(
                    f"Most values of the column {column.name} lie outside its range in "
                    "data.schema. Are the units the same?"
                )
        if not dataset.has_classes:
            return dataset
        _require_known(dataset.classes, self.classes, "the classes")
        places = np.array([self.classes.index(name) for name in dataset.classes])

        def relabelled(samples: Samples) -> Samples:
            return replace(samples, y=places[samples.y])

        train, test = relabelled(dataset.train), dataset.test and relabelled(dataset.test)
        return replace(dataset, train=train, test=test, classes=self.classes)

    def profile(self, inputs: list[str], target: str | None) -> Profile:
        if target:
            self._require_range(target)
        features = [
            Feature(
                name=name,
                moments=(column := self.columns[name]).moments,
                categories=sorted(set(map(str.casefold, column.categories))),
                has_gaps=column.missing,
            )
            for name in inputs
        ]
        return Profile(features=features, target=self.columns[target].moments if target else None)


def _as_words(names: Any) -> Any:
    return list(dict.fromkeys(map(word, names))) if isinstance(names, list) else names


def _require_known(found: Collection[str], known: Collection[str], what: str) -> None:
    if unknown := [name for name in found if name not in known]:
        raise InputError(f"The data has {listing(unknown)}, which data.schema lacks among {what}.")
