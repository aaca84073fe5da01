"""Rows in order of time, by site. A sample is a window: a row and those before it."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.config import schema
from fedlab.data import plant
from fedlab.data.dataset import Column, OwnData
from fedlab.data.federated import FederatedData, shards_of
from fedlab.data.logs import Sites, read_sites
from fedlab.data.measurements import Reading, require_ignored
from fedlab.data.preprocessing import Profile, unit_notes
from fedlab.errors import InputError
from fedlab.randomness import Stream

Array = NDArray[np.float64]
_DEFAULT_SITES = 5
_FOR_LABELS = ("task", "label", "categorical", "validation", "max_train", "max_test", "pool")


def windows(x: Array, length: int) -> Array:
    """[rows - length + 1, length, variables], each with its newest row first."""
    count = max(0, len(x) - length + 1)
    return np.stack([x[start : start + count] for start in reversed(range(length))], 1)


def load_series(config: schema.Config, own: OwnData | None = None) -> FederatedData:
    """Of each site's windows, the last share `data.test` is for testing."""
    options, model, notes = config.data, config.model, list[str]()
    assert isinstance(options, schema.FileData | schema.SyntheticPlant)
    assert isinstance(model, schema.ForecastModel)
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
        for split, x in (("train", cut[:train]), ("test", cut[train:])):
            splits[split].append(torch.from_numpy(x.astype(config.dtype)).to(config.device))
    shards = {s: shards_of(xs, [x.new_zeros(len(x)) for x in xs]) for s, xs in splits.items()}
    first, *others = profiles.values()
    idle = {f"data.{key}": "the rows are a series without labels" for key in _FOR_LABELS}
    notes += unit_notes(profiles)
    return FederatedData(shards, [], list(sites), "natural", notes, idle, sum(others, first))


def _sites(config: schema.Config, own: OwnData | None, notes: list[str]) -> tuple[list[str], Sites]:
    options = config.data
    if isinstance(options, schema.SyntheticPlant):
        process, rng = plant.Plant.of(config.partition_seed), Stream.of(config.partition_seed)
        return plant.NAMES, {
            str(site): [process.run(options.rows, rng.child(site).generator(), options.shift)]
            for site in range(config.clients or _DEFAULT_SITES)
        }
    assert isinstance(options, schema.FileData)
    reading = Reading(ignore=options.ignore, decimal=options.decimal, sheet=options.sheet)
    path = own.path if own else Path(str(options.path))
    names, sites, headers = read_sites(path, reading, options.client, "data.client", notes)
    require_ignored(reading, headers)
    if own:  # all that a node has is its own runs
        runs, nothing = [run for each in sites.values() for run in each], np.empty((0, len(names)))
        return names, {str(n): runs if n == own.client else [nothing] for n in range(own.clients)}
    if config.clients not in (None, len(sites)):
        raise InputError(f"clients={config.clients}, but the data has {len(sites)} sites.")
    return names, sites
