"""A file of samples to predict, read as the run's own data was."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.config.schema import Config, FileData
from fedlab.data import npz
from fedlab.data.arrays import pool
from fedlab.data.files import require_path, visible_files
from fedlab.data.image_folders import read_images
from fedlab.data.own_files import kind_of
from fedlab.data.preprocessing import Feature, Profile, unit_notes
from fedlab.data.tables import columns
from fedlab.data.tables.grids import plain, read_grid
from fedlab.data.tables.numbers import Numbers
from fedlab.data.tables.reading import encode
from fedlab.errors import InputError, listing

_FAR = (15, 100)  # the least and most that counts as far, in standard deviations


@dataclass(frozen=True)
class NewSamples:
    x: NDArray[Any]
    places: list[int] | list[str]  # rows of the file, or names of images
    clients: list[str] | None = None  # if the file names them
    notes: list[str] = field(default_factory=list)


def read_new(
    path: Path, config: Config, shape: tuple[int, ...], from_images: bool, profile: Profile | None
) -> NewSamples:
    require_path(path)
    if profile:
        if path.is_dir() or kind_of(path) in ("npz", "image"):
            raise InputError(f"This run learnt from a table, and {path} is not one.")
        return _rows(path, config, profile)
    blocks = getattr(config.data, "pool", 1)
    if kind_of(path) == "npz":
        x = npz.read_inputs(path).astype(config.dtype)
        new = NewSamples(x, list(range(len(x))))
        if from_images and x.max() > 1:
            raise InputError(f"The model takes pixels from 0 to 1, and {path} has {x.max():g}.")
    elif from_images:
        files = [
            f for f in (visible_files(path) if path.is_dir() else [path]) if kind_of(f) == "image"
        ]
        if not files:
            raise InputError(f"This run learnt from images, and {path} holds none.")
        pixels = read_images(files, (shape[1] * blocks, shape[2] * blocks), shape[0])
        names = [
            (file.relative_to(path) if path.is_dir() else Path(file.name)).as_posix()
            for file in files
        ]
        new = NewSamples(pixels.astype(config.dtype) / 255, names)
    else:
        raise InputError(
            f"This run learnt from arrays, so {path} should be an .npz with an array x."
        )
    x = pool(torch.from_numpy(new.x), blocks).numpy()
    if x.shape[1:] != shape:
        raise InputError(
            f"A sample of {path} has shape {x.shape[1:]}, and the model takes {shape}."
        )
    return NewSamples(x, new.places)


def _rows(path: Path, config: Config, profile: Profile) -> NewSamples:
    options, used = config.data, [feature for feature in profile.features if feature.inputs]
    assert isinstance(options, FileData)
    grid = read_grid(path, used[0].name, "an input of the model", options.sheet)
    kinds: dict[str, columns.Kind] = {
        f.name: "category" if f.categories else "number" for f in used
    }
    for name in kinds:
        grid.require(name, "an input of the model")
    # A few new rows may not show the decimal mark that the training file did.
    numbers = Numbers(grid, options.decimal, kinds, strict=True)
    table = columns.read_features(grid, kinds, numbers, kinds, False)
    notes = list(grid.notes)
    for feature in (feature for feature in used if feature.categories):
        if unknown := sorted(set(table[feature.name]) - {"", *feature.categories}):
            notes.append(
                f"No training row had {feature.name} = {listing(unknown)}: it adds nothing."
            )
    x, described = encode(table, kinds)
    both = {"training": profile, path.name: Profile.of(described, x, None)}
    notes += unit_notes(both) or _far_off(table, used, list(grid.rows))
    # Under another partition, the clients are not those of the column.
    client = plain(options.client or "") if config.partition.name in ("auto", "natural") else None
    clients = (
        [columns.word(cell) for cell in grid.columns[client]] if client in grid.columns else None
    )
    return NewSamples(
        profile.transform(described, x, config.dtype), list(grid.rows), clients, notes
    )


def _far_off(table: dict[str, NDArray[Any]], features: list[Feature], rows: list[int]) -> list[str]:
    """For single rows in other units, which a whole column's size does not show."""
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
