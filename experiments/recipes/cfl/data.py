"""The runs of a monitoring study: a simulated plant, Tennessee Eastman, or the user's own."""

from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np

from centralized.cfl import plant
from centralized.cfl.logs import after_gaps, read_log, read_sites, stretches
from centralized.cfl.moments import Array
from centralized.cfl.repeats import PASSAGE, passages, repeats
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count
from fedlab.core.randomness import Stream
from fedlab.data.own_files import by_client
from fedlab.readers.measurements import (
    Measurements,
    Reading,
    files_in,
    read_measurements,
    require_ignored,
)
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError, listing

_ONSET, _ROWS = 160, 960
_TEP_NAMES = [*(f"xmeas {n}" for n in range(1, 42)), *(f"xmv {n}" for n in range(1, 12))]
_TEP_CONTINUOUS = [*range(22), *range(41, 52)]  # the analysers' readings are held for minutes
_TEP_FAINT = ("fault 3", "fault 9", "fault 15")


class DataKeys(Reading):
    path: OwnFile = None
    environment: str | None = None
    calibration: OwnFile = None
    monitor: OwnFile = None
    onset: Count | None = None


@dataclass(frozen=True)
class Process:
    about: str
    names: list[str]
    training: dict[str, list[Array]]  # each environment's runs
    calibration: list[Array]
    monitored: dict[str, Array]
    onset: int | None
    faint: tuple[str, ...] = ()  # faults that are known to leave almost no trace
    rows: dict[str, list[int]] = field(default_factory=dict)  # of each monitored file


def is_tennessee_eastman(keys: DataKeys) -> bool:
    return bool(keys.path) and Path(str(keys.path), "d00.dat").is_file()


def load(keys: DataKeys, seed: int, notes: list[str], protocol: int) -> Process:
    if keys.path is None:
        return _simulated(seed)
    if is_tennessee_eastman(keys):
        return _tennessee_eastman(Path(keys.path))
    how = (keys, keys.environment, "data.environment", notes)
    names, sites, headers = read_sites(Path(keys.path), *how)
    if keys.calibration:
        _, others, more = read_sites(Path(keys.calibration), *how, names)
        headers += more
        calibration = [run for each in others.values() for run in each]
        if repeats(passages(calibration), passages(r for each in sites.values() for r in each)):
            raise InputError(
                "data.calibration repeats a training run, or a part of one, and its limits would "
                "be too tight. Give it rows that data.path does not have."
            )
    else:
        calibration = [run[2 * len(run) // 3 :] for runs in sites.values() for run in runs]
        sites = {site: [run[: 2 * len(run) // 3] for run in runs] for site, runs in sites.items()}
        notes.append("Without data.calibration, the last third of each run sets the limits.")
    files = by_client(files_in(Path(keys.monitor))) if keys.monitor else {}
    watched = {name: read_to_monitor(file, keys, names, notes) for name, file in files.items()}
    require_ignored(keys, [*headers, *(name for log in watched.values() for name in log.header)])
    if keys.onset and not watched:
        raise InputError("data.onset needs runs with a fault, in data.monitor.")
    normal = [*calibration, *(run for each in sites.values() for run in each)]
    if protocol > 1 and (seen := _repeating(watched, normal, keys.onset)):
        message = (
            "These runs of data.monitor repeat rows of data.path or data.calibration, so their "
            f"alarms would be no test: {listing(seen)}."
        )
        if len(seen) == len(watched):
            raise InputError(f"{message} Give it runs without those rows.")
        notes.append(f"{message} They are left out.")
        watched = {name: log for name, log in watched.items() if name not in seen}
    monitored = {name: log.x for name, log in watched.items()}
    rows = {name: log.rows for name, log in watched.items()}
    return Process(Path(keys.path).name, names, sites, calibration, monitored, keys.onset, (), rows)


def _repeating(
    watched: dict[str, Measurements], normal: list[Array], onset: int | None
) -> list[str]:
    """Return the names of the runs that repeat normal rows, as a whole or before the onset."""
    known = cache(partial(passages, normal))

    def is_known(x: Array) -> bool:
        length = min(PASSAGE, len(x))
        return repeats(passages([x], length), known(length))

    return [name for name, log in watched.items() if is_known(log.x) or is_known(log.x[:onset])]


def read_to_monitor(file: Path, keys: DataKeys, names: list[str], notes: list[str]) -> Measurements:
    """The monitor's columns."""
    if is_tennessee_eastman(keys):
        x = _tennessee_eastman_run(file)
        return Measurements(file, names, x, list(range(1, len(x) + 1)), {}, [], names)
    run = read_log(file, keys, keys.environment, names)
    if (starts := after_gaps(run)).any():
        raise InputError(
            f"{file} has empty rows above row {run.rows[starts.argmax()]}. If samples are missing "
            "there, split the file in two. If none are, delete those rows."
        )
    sites = run.texts.get(plain(keys.environment or ""))
    if sites is not None and len(parts := stretches(sites)) > 1:
        raise InputError(
            f"{file}, row {run.rows[parts[1].start]}: {keys.environment} changes, and the jump "
            "would raise alarms. Split the file there. If the rows do follow each other in time, "
            "delete that column."
        )
    notes += run.notes
    return run


def _tennessee_eastman(folder: Path) -> Process:
    training, calibration = (_tennessee_eastman_run(folder / f"d00{e}.dat") for e in ("", "_te"))
    faults = {
        f"fault {n}": _tennessee_eastman_run(folder / f"d{n:02}_te.dat") for n in range(1, 22)
    }
    names = [_TEP_NAMES[column] for column in _TEP_CONTINUOUS]
    return Process(
        "Tennessee Eastman", names, {"": [training]}, [calibration], faults, _ONSET, _TEP_FAINT
    )


def _tennessee_eastman_run(file: Path) -> Array:
    run = read_measurements(file, Reading(header=False))
    run.require_complete()
    x = run.x if run.x.shape[1] == len(_TEP_NAMES) else run.x.T  # d00.dat is stored on its side
    if x.shape[1] != len(_TEP_NAMES):
        raise InputError(f"{file} should have the 52 columns of Tennessee Eastman.")
    return x[:, _TEP_CONTINUOUS]


def _simulated(seed: int) -> Process:
    process, rng = plant.Plant.of(seed), Stream.of(seed).child("runs").generator()
    since = np.maximum(np.arange(1, _ROWS + 1) - _ONSET, 0)
    on = (since > 0).astype(float)

    def with_sensor(sensor: int, error: Array) -> Array:
        return process.run(_ROWS, rng) + np.outer(error, np.arange(plant.SENSORS) == sensor - 1)

    stuck = process.run(_ROWS, rng)
    stuck[_ONSET:, 11] = stuck[_ONSET, 11]
    faults = {
        "bias in sensor 3": with_sensor(3, 1.5 * on),
        "drift in sensor 6": with_sensor(6, since / 200),
        "noise in sensor 9": with_sensor(9, 1.5 * on * rng.standard_normal(_ROWS)),
        "stuck sensor 12": stuck,
        "step in a cause": process.run(_ROWS, rng, push=2.5 * on),
        "swing in a cause": process.run(_ROWS, rng, push=6 * on * (-1.0) ** since),
    }
    training, calibration = {"": [process.run(1000, rng)]}, [process.run(_ROWS, rng)]
    return Process("a simulated plant", plant.NAMES, training, calibration, faults, _ONSET)
