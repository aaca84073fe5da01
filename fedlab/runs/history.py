"""The record of rounds: metrics.jsonl, and the same numbers as TensorBoard events."""

import json
import os
import time
from pathlib import Path
from types import TracebackType
from typing import Self

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from fedlab import atomic
from fedlab.errors import InputError
from fedlab.metrics import Metrics

_METRICS = "metrics.jsonl"
_EVENTS = "events.out.tfevents"


def read_rows(folder: Path, rounds: int) -> list[Metrics]:
    """The first `rounds` rows. Later ones, which no checkpoint backs, may be torn."""
    path = folder / _METRICS
    lines = path.read_bytes().splitlines() if path.is_file() else []
    rows = []
    for number in range(1, rounds + 1):
        try:
            rows.append(json.loads(lines[number - 1]))
            intact = rows[-1]["round"] == number and {"bytes_up", "bytes_down"} <= set(rows[-1])
        except (IndexError, ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            raise InputError(
                f"{path} is damaged: line {number} should hold round {number}. Nothing was "
                "changed. Restore the file, or repeat the run from its config.yaml."
            )
    return rows


class History:
    """Starts both files afresh from `rows`, so that no round appears twice after a resume."""

    def __init__(self, folder: Path, rows: list[Metrics]) -> None:
        self.rows = list(rows)
        atomic.write(folder / _METRICS, "".join(_line(row) for row in rows))
        self._file = (folder / _METRICS).open("a", encoding="utf-8")

        board = folder / "tensorboard"
        board.mkdir(exist_ok=True)
        for old in board.glob(f"{_EVENTS}.*.fedlab"):
            old.unlink()
        self._events = RecordWriter((board / f"{_EVENTS}.{time.time_ns()}.fedlab").open("wb"))
        self._clock = time.time() - sum(row.get("seconds", 0) for row in rows)
        opening = Event(wall_time=self._clock, file_version="brain.Event:2")
        self._events.write(opening.SerializeToString())
        for row in rows:
            self._write_event(row)

    def append(self, row: Metrics) -> None:
        self._file.write(_line(row))
        self._file.flush()
        self.rows.append(row)
        self._write_event(row)
        self._events.flush()

    def sync(self) -> None:
        """Before a checkpoint, so that it never gets ahead of the rows."""
        os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._events.close()
        self._file.close()

    def _write_event(self, row: Metrics) -> None:
        self._clock += row.get("seconds", 0)
        event = Event(wall_time=self._clock, step=int(row["round"]))
        for name, value in row.items():
            if name != "round":
                event.summary.value.add(tag=name, simple_value=value)
        self._events.write(event.SerializeToString())


def _line(row: Metrics) -> str:
    return json.dumps(row, allow_nan=False) + "\n"
