"""The record of rounds: metrics.jsonl, and the same numbers as TensorBoard events.

A changed digit leaves valid JSON, so a hidden backup holds each line again with its checksum.
"""

import json
import os
import time
import zlib
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from fedlab.core.metrics import Metrics
from fedlab.support import atomic
from fedlab.support.errors import listing

_METRICS, _BACKUP = "metrics.jsonl", ".metrics.backup"
_EVENTS = "events.out.tfevents"
_BLANK: Metrics = {"seconds": 0, "bytes_up": 0, "bytes_down": 0}


def read_rows(folder: Path, rounds: int, notes: list[str] | None = None) -> list[Metrics]:
    """Return the first `rounds` rows, and say in `notes` which of them were damaged."""
    wanted, written = range(1, rounds + 1), _by_round(_lines(folder / _METRICS))
    checked = (line[9:] for line in _lines(folder / _BACKUP) if line == _checked(line[9:]))
    rows = written | _by_round(list(checked))
    missing = [number for number in wanted if number not in rows]
    rows = (_from_events(folder) if missing else {}) | rows
    outcomes = {
        "is restored from its backup": [
            n for n in wanted if n not in missing and rows[n] != written.get(n)
        ],
        "is restored from TensorBoard's events, to 7 digits": [n for n in missing if n in rows],
        "is lost, so the curves and totals lack it": [n for n in missing if n not in rows],
    }
    for outcome, numbers in outcomes.items():
        if numbers and notes is not None:
            notes.append(
                f"{_METRICS} was damaged. The record of round {listing(numbers)} {outcome}. "
                "No round had to be repeated for it."
            )
    return [rows.get(number, {"round": number, **_BLANK}) for number in wanted]


def count_rows(folder: Path) -> int:
    return max(len(_lines(folder / name)) for name in (_METRICS, _BACKUP))


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.is_file() else []


def _checked(line: bytes) -> bytes:
    return b"%08x %s" % (zlib.crc32(line), line)


def _by_round(lines: list[bytes]) -> dict[int, Metrics]:
    """Damage can join or split lines, so a row is known by its number, if no other claims it."""
    rows = []
    for line in lines:
        with suppress(ValueError, TypeError):
            if {"round", *_BLANK} <= set(row := json.loads(line)) and _line(row):
                rows.append(row)
    claims = Counter(row["round"] for row in rows)
    return {row["round"]: row for row in rows if claims[row["round"]] == 1}


def _from_events(folder: Path) -> dict[int, Metrics]:
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    rows: dict[int, Metrics] = {}
    for path in folder.glob(f"tensorboard/{_EVENTS}.*.fedlab"):
        for event in LegacyEventFileLoader(str(path)).Load():
            values = ((each.tag, each.simple_value) for each in event.summary.value)
            row = {name: int(v) if v.is_integer() else v for name, v in values}
            rows[event.step] = {"round": event.step, **_BLANK, **row}
    return rows


class History:
    """Starts its files afresh from `rows`, so that no round appears twice after a resume."""

    def __init__(self, folder: Path, rows: list[Metrics]) -> None:
        self.rows, self._path = list(rows), folder / _METRICS
        lines = [_line(row) for row in rows]
        atomic.write(folder / _BACKUP, b"".join(_checked(line) + b"\n" for line in lines))
        atomic.write(self._path, b"".join(line + b"\n" for line in lines))

        board = folder / "tensorboard"
        board.mkdir(exist_ok=True)
        for old in board.glob(f"{_EVENTS}.*.fedlab"):
            old.unlink()
        with atomic.naming(board), ExitStack() as files:
            self._file = files.enter_context(self._path.open("ab"))
            self._backup = files.enter_context((folder / _BACKUP).open("ab"))
            events = board / f"{_EVENTS}.{time.time_ns()}.fedlab"
            self._events = RecordWriter(files.enter_context(events.open("wb")))
            self._clock = time.time() - sum(row.get("seconds", 0) for row in rows)
            opening = Event(wall_time=self._clock, file_version="brain.Event:2")
            self._events.write(opening.SerializeToString())
            for row in rows:
                self._write_event(row)
            self._events.flush()
            self._files = files.pop_all()

    def append(self, row: Metrics) -> None:
        line = _line(row)
        with atomic.naming(self._path):
            for file, text in ((self._backup, _checked(line)), (self._file, line)):
                file.write(text + b"\n")
                file.flush()
            self.rows.append(row)
            self._write_event(row)
            self._events.flush()

    def sync(self) -> None:
        """Flush the rows to the disk, so that a checkpoint never gets ahead of them."""
        with atomic.naming(self._path):
            os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        with suppress(OSError):  # what a failed `append` left in a buffer would fail again
            self._files.close()

    def _write_event(self, row: Metrics) -> None:
        self._clock += row.get("seconds", 0)
        event = Event(wall_time=self._clock, step=int(row["round"]))
        for name, value in row.items():
            if name != "round":
                event.summary.value.add(tag=name, simple_value=value)
        self._events.write(event.SerializeToString())


def _line(row: Metrics) -> bytes:
    return json.dumps(row, allow_nan=False).encode()
