"""A file of samples to predict, read as the run's own data was."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.config.schema import Config
from fedlab.data.arrays import pool
from fedlab.data.federated import Shards
from fedlab.data.keys import FileData
from fedlab.data.own_files import by_client, find_files, kind_of
from fedlab.data.preprocessing import Feature, Profile, unit_notes
from fedlab.data.tables.pooled import Pooled
from fedlab.data.tables.reading import encode, layout_of, read_each
from fedlab.readers import npz
from fedlab.readers.files import require_path, visible_files
from fedlab.readers.image_folders import read_images
from fedlab.readers.tables import codes, columns
from fedlab.readers.tables.grids import Grid, plain
from fedlab.readers.tables.numbers import ERRORS
from fedlab.readers.tables.problems import Problems
from fedlab.readers.tables.rows import refuse_short_rows
from fedlab.readers.tables.table import unpacked
from fedlab.support.errors import InputError, listing

_FAR = (15, 100)  # the least and most that counts as far, in standard deviations
_FAR_FOR_MOST = 5  # for a column's median
_ENOUGH, _FEW = 3, 20  # rows to judge a column by; categories of which new rows should have one


@dataclass(frozen=True)
class NewSamples:
    x: NDArray[Any] | Shards  # the latter for items that are read on demand
    places: list[int] | list[str]  # rows of the file, or names of images
    clients: list[str] | None = None  # if the file names them
    notes: list[str] = field(default_factory=list)

    def stored(self, like: torch.Tensor) -> Shards:
        if isinstance(self.x, Shards):
            return self.x
        x = torch.from_numpy(self.x).to(like)
        return Shards(x, x.new_zeros(len(x)), np.array([len(x)]))


def read_new(
    path: Path, config: Config, shape: tuple[int, ...], from_images: bool, profile: Profile | None
) -> NewSamples:
    require_path(path)
    if profile:
        return _rows(path, config, profile)
    blocks = getattr(config.data, "pool", 1)
    found = visible_files(path) if path.is_dir() else [path]
    files = [file for file in found if kind_of(file) == "image" and from_images]
    archives = [file for file in found if kind_of(file) == "npz"] or [
        file
        for file in found
        if kind_of(file) == "npy" and (file == path or file.stem.lower() == "x")
    ]
    if not files and archives:
        parts = {file: npz.read_inputs(file) for file in archives}
        if len({part.shape[1:] for part in parts.values()}) > 1:
            raise InputError(f"The samples of the files in {path} differ in shape.")
        x = np.concatenate(list(parts.values())).astype(config.dtype)
        rows: Any = [
            f"{file.name}:{row}" if path.is_dir() else row
            for file, part in parts.items()
            for row in range(len(part))
        ]
        if from_images and x.max() > 1:
            raise InputError(f"The model takes pixels from 0 to 1, and {path} has {x.max():g}.")
    elif from_images:
        if not files:
            raise InputError(f"This run learnt from images, and {path} holds none.")
        pixels = read_images(files, (shape[1] * blocks, shape[2] * blocks), shape[0])
        rows = [
            (file.relative_to(path) if path.is_dir() else Path(file.name)).as_posix()
            for file in files
        ]
        x = pixels.astype(config.dtype) / 255
    else:
        raise InputError(
            f"This run learnt from arrays, so {path} should be an .npy, or an .npz with an array x."
        )
    x = pool(torch.from_numpy(x), blocks).numpy()
    require_shape(str(path), x.shape[1:], shape)
    return NewSamples(x, rows)


def require_shape(place: str, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if found != wanted:
        raise InputError(f"A sample of {place} has shape {found}, and the model takes {wanted}.")


def _rows(path: Path, config: Config, profile: Profile) -> NewSamples:
    options, used = config.data, [feature for feature in profile.features if feature.inputs]
    assert isinstance(options, FileData)
    problems, notes = Problems(), list[str]()
    grids = _read_tables(path, options, used[0].name, problems, notes)
    grids = [codes.without_codes(grid, options.missing_codes or ()) for grid in grids]
    # A few new rows may not show the decimal mark that the training file did.
    table, inputs = Pooled(grids, options.decimal, [f.name for f in used], strict=True), {}
    for feature in used:
        with problems.caught():
            for grid in grids:
                grid.require(feature.name, "an input of the model")
            inputs[feature.name] = _column(table, feature, options, notes)
    for grid in grids:
        if list(grid.columns)[-1] not in map(
            plain, options.labels
        ):  # which a new row may well lack
            with problems.caught():
                refuse_short_rows(grid)
    problems.raise_any()
    x, described = encode(inputs)
    rows: Any = [f"{g.path.name}:{row}" if path.is_dir() else row for g in grids for row in g.rows]
    both = {"training": profile, path.name: Profile.of(described, x, None)}
    notes += [note for grid in grids for note in grid.notes]
    notes += unit_notes(both) or _far_off(inputs, used, rows)
    x = profile.transform(described, x, config.dtype)
    return NewSamples(x, rows, clients_in(table, path, config), notes)


def clients_in(table: Pooled, path: Path, config: Config) -> list[str] | None:
    """Return each row's client, if the file names them and they are the run's."""
    if config.partition.name not in ("auto", "natural"):
        return None
    if (client := plain(getattr(config.data, "client", None) or "")) in table.names:
        return [columns.word(cell) for cell in table.cells(client)]
    if path.is_dir() and not client:
        return [unpacked(grid.path).stem for grid in table.grids for _ in grid.rows]
    return None


def _read_tables(
    path: Path, options: FileData, anchor: str, problems: Problems, notes: list[str]
) -> list[Grid]:
    kind, files = find_files(path, True)
    if kind != "table":
        raise InputError(f"This run learnt from a table, and {path} is not one.")
    layout = layout_of(options, anchor, "an input of the model")
    layout = replace(layout, optional=plain((options.labels or [""])[-1]))
    return list(
        read_each(
            by_client(files) if path.is_dir() else {"": path}, layout, problems, notes
        ).values()
    )


def _column(table: Pooled, feature: Feature, options: FileData, notes: list[str]) -> NDArray[Any]:
    """Refuse a column that is unlike the training one as a whole, unless data.keep names it."""
    name, moments, problem = feature.name, feature.moments, None
    is_kept = name in map(plain, options.keep)
    if feature.categories:
        values = table.categories(name, True)
        known = values[values != ""]
        if unknown := set(known) - set(feature.categories):
            if unknown & ERRORS:
                table.refuse_errors(name)
            named = listing(sorted(unknown))
            notes.append(f"No training row had {name} = {named}: it adds nothing.")
            if unknown == set(known) and len(known) >= _ENOUGH and len(feature.categories) <= _FEW:
                problem = f"is {named}, and was {listing(feature.categories)} in training"
    else:
        values = table.numbers(name, ", or list it in data.missing_codes")
        known = values[~np.isnan(values)]
        far = np.unique(known[abs(known - moments.mean) > _FAR[0] * moments.spread])
        coded = [value for value in far if codes.is_usual_code(value)]
        if coded and not is_kept and options.missing_codes != []:
            raise codes.unsettled(table.place, name, coded)
        if len(known) >= _ENOUGH and not moments.is_constant:
            median = float(np.median(known))
            if abs(median - moments.mean) > _FAR_FOR_MOST * moments.spread:
                problem = f"is about {median:.3g}, and was {moments.mean:.3g} in training"
    if not len(known) and len(values) >= _ENOUGH and not feature.has_gaps:
        problem = "is empty, and never was in training"
    if problem and not is_kept:
        raise InputError(
            f"{table.place}: {name} {problem}. Make its spelling, units and decimal marks as they "
            f"were then, or set 'data.keep=[{name}]' if the values are right."
        )
    return values


def _far_off(table: dict[str, NDArray[Any]], features: list[Feature], rows: list[int]) -> list[str]:
    """Find single rows in other units, which a whole column's size does not show."""
    notes = []
    for feature in (feature for feature in features if not feature.categories):
        values, mean = table[feature.name], feature.moments.mean
        # None of n training values, such as a rare flag's 1, lies sqrt(n) deviations out.
        limit = np.clip(feature.moments.count**0.5, *_FAR) * feature.moments.spread
        if len(far := np.flatnonzero(abs(values - mean) > limit)):
            notes.append(
                f"{feature.name} is {values[far[0]]:.3g} in row {rows[far[0]]}, and about "
                f"{mean:.3g} in training. Are the units, % signs and decimal marks the same?"
            )
    return notes
