"""Rows in order of time, by site. A sample is a window: a row and those before it."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from centralized.cfl import plant
from centralized.cfl.copies import without_copies
from centralized.cfl.forecast import ForecastModel
from centralized.cfl.logs import Sites, read_sites
from fedlab.config.schema import Config, Count, DataChoice, Inside, NonNegative
from fedlab.core.memory import require_memory
from fedlab.core.randomness import Stream
from fedlab.data.federated import FederatedData, shards_of
from fedlab.data.keys import FileData
from fedlab.data.preprocessing import Profile, unit_notes
from fedlab.readers.dataset import Column, OwnData
from fedlab.readers.measurements import Reading, require_ignored
from fedlab.support.errors import InputError

Array = NDArray[np.float64]
_DEFAULT_SITES = 5
_FOR_LABELS = (
    "task",
    "label",
    "categorical",
    "keep",
    "validation",
    "max_train",
    "max_test",
    "pool",
)
_NOT_FOR_A_SERIES = ("group", "time", "test_file", "schema")


class SyntheticPlant(DataChoice):
    is_public = True

    rows: Count
    shift: NonNegative
    test: Inside


def windows(x: Array, length: int) -> Array:
    """[rows - length + 1, length, variables], each with its newest row first."""
    if (count := len(x) - length + 1) <= 0:
        return np.empty((0, length, x.shape[1]))
    require_memory(8 * count * length * x.shape[1], f"model.lags={length - 1}")
    return np.stack([x[start : start + count] for start in reversed(range(length))], 1)


def load_series(config: Config, own: OwnData | None = None) -> FederatedData:
    """Of each site's windows, the last share `data.test` is for testing."""
    options, model, notes = config.data, config.model, list[str]()
    assert isinstance(options, FileData | SyntheticPlant)
    assert isinstance(model, ForecastModel)
    if config.partition.name not in ("auto", "natural"):
        raise InputError("Each site is an environment, and cannot be split anew.")
    names, sites = _sites(config, own, notes)
    splits: dict[str, list[torch.Tensor]] = {"train": [], "test": []}
    profiles, described = {}, [Column(name, None) for name in names]
    for site, runs in sites.items():
        cut = np.concatenate([windows(run, model.lags + 1) for run in runs])
        train = len(cut) - round(options.test * len(cut))
        if any(map(len, runs)) and not 1 < train < len(cut):
            raise InputError(f"The site {site} has too few rows: {sum(map(len, runs))}.")
        profiles[site] = Profile.of(described, cut[:train, 0], None)
        test = cut[train:] if config.protocol == 1 else without_copies(cut, train, site, notes)
        for split, x in (("train", cut[:train]), ("test", test)):
            splits[split].append(torch.from_numpy(x.astype(config.dtype)).to(config.device))
    shards = {s: shards_of(xs, [x.new_zeros(len(x)) for x in xs]) for s, xs in splits.items()}
    first, *others = profiles.values()
    idle = {f"data.{key}": "the rows are a series without labels" for key in _FOR_LABELS}
    notes += unit_notes(profiles)
    return FederatedData(shards, [], list(sites), "natural", notes, idle, sum(others, first))


def _sites(config: Config, own: OwnData | None, notes: list[str]) -> tuple[list[str], Sites]:
    options = config.data
    if isinstance(options, SyntheticPlant):
        count, lags = config.clients or _DEFAULT_SITES, getattr(config.model, "lags", 0)
        size = 8 * len(plant.NAMES) * (lags + 2) * options.rows * count
        require_memory(size, f"data.rows={options.rows} with {count} sites and model.lags={lags}")
        process, rng = plant.Plant.of(config.partition_seed), Stream.of(config.partition_seed)
        return plant.NAMES, {
            str(site): [process.run(options.rows, rng.child(site).generator(), options.shift)]
            for site in range(count)
        }
    assert isinstance(options, FileData)
    if unusable := [key for key in _NOT_FOR_A_SERIES if getattr(options, key)]:
        raise InputError(
            f"A series is tested on each site's last rows, and takes no data.{unusable[0]}."
        )
    reading = Reading(
        **options.model_dump(include={"ignore", "decimal", "sheet", "columns", "missing_codes"}),
        encoding=(own and own.encoding) or options.encoding,
    )
    path = own.path if own else Path(str(options.path))
    names, sites, headers = read_sites(path, reading, options.client, "data.client", notes)
    require_ignored(reading, headers)
    if own:  # all that a node has is its own runs
        runs, nothing = [run for each in sites.values() for run in each], np.empty((0, len(names)))
        return names, {str(n): runs if n == own.client else [nothing] for n in range(own.clients)}
    if config.clients not in (None, len(sites)):
        raise InputError(f"clients={config.clients}, but the data has {len(sites)} sites.")
    return names, sites
