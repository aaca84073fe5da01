"""Writes checkpoints while the next round runs."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from fedlab.jobs.federated.origin import origin_of
from fedlab.rounds.federation import Federation
from fedlab.runs.checkpoints import Checkpoint, Checkpoints


def checkpoints_of(federation: Federation, folder: Path) -> Checkpoints:
    return Checkpoints(folder, private=federation.privacy is not None)


class CheckpointWriter:
    """One checkpoint at a time. A failure to write is raised by the next `save` or `wait`."""

    def __init__(self, federation: Federation, folder: Path, sync_rows: Callable[[], None]) -> None:
        self._federation, self._sync_rows = federation, sync_rows
        self._checkpoints, self._origin = checkpoints_of(federation, folder), origin_of(federation)
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        self._saved_at = time.monotonic()

    def is_due(self, server_round: int) -> bool:
        unsaved_seconds = time.monotonic() - self._saved_at
        return self._federation.setup.config.checkpoints_after(server_round, unsaved_seconds)

    def save(self, server_round: int) -> None:
        self.wait()
        self._saved_at = time.monotonic()
        for table in self._federation.engine.states:
            table.save()
        # Copies, because the next round may change the originals.
        is_waited_for, saved = self._federation.engine.is_remote, self._federation.for_checkpoint()
        tensors = {name: value.to("cpu", copy=not is_waited_for) for name, value in saved.items()}
        checkpoint = Checkpoint(server_round, tensors, self._origin)
        self._pending = self._thread.submit(self._write, checkpoint)
        if is_waited_for:  # the next round lets the nodes drop their older states
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def _write(self, checkpoint: Checkpoint) -> None:
        # A checkpoint must never reach the disk before the rows and states that it names.
        self._sync_rows()
        for table in self._federation.engine.states:
            table.sync()
        self._checkpoints.save(checkpoint)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown()
        if kind is None:
            self.wait()
