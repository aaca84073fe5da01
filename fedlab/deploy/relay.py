"""How a deployed run reports to whoever submitted it: as records in Flower's log of the run.

A record is one marked line of JSON. At the end, the run folder is a zip archive that the submitter
fetches from the gate. A SuperLink without our gate offers no other way back than that log, so there
the archive follows in pieces.
"""

import base64
import hashlib
import json
import logging
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from fedlab.report.display import Display, Row
from fedlab.support import atomic
from fedlab.support.errors import RunError
from fedlab.wire import spool

Record = dict[str, Any]
_MARK = "fedlab-record "
_PIECE_BYTES = 3 << 20
# The submitter has its own lock, events and log, and the way to the server's files.
_STAYS = (".lock", ".summary.spare", "tensorboard", "deployment.json")
_RENAMED = {"run.log": "server.log", "config.yaml": "server-config.yaml"}


class Relay(Display):
    def __init__(self, send: Callable[[str], None]) -> None:
        super().__init__(quiet=False)
        self._send = send

    def tell(self, **record: Any) -> None:
        self._send(f"\n{_MARK}{json.dumps(record)}\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.tell(level=record.levelno, text=record.getMessage())

    @contextmanager
    def progress(self, done: Sequence[Row], rounds: int) -> Iterator[Callable[[Row], None]]:
        self.tell(done=done)
        yield lambda row: self.tell(row=row)

    def send_folder(self, folder: Path, with_checkpoint: bool, by_gate: bool) -> Record:
        """Return the archive's manifest."""
        checkpoints = sorted(folder.glob("checkpoint/*"))
        withheld = checkpoints[:-1] if with_checkpoint else checkpoints
        box = spool.spool_folder() / spool.new_box()
        with zipfile.ZipFile(box / "new", "w") as archive:
            for path in sorted(set(folder.rglob("*")) - set(withheld)):
                name = path.relative_to(folder)
                if path.is_file() and name.parts[0] not in _STAYS:
                    archive.write(path, _RENAMED.get(name.as_posix(), name.as_posix()))
        manifest = spool.offered(box / "new", [])
        if not by_gate:
            with (box / manifest.digest).open("rb") as file:
                while piece := file.read(_PIECE_BYTES):
                    self.tell(piece=base64.b64encode(piece).decode())
            spool.remove([box.name])
        return manifest.model_dump()


def records_in(texts: Iterable[str]) -> Iterator[Record]:
    """Flower's own lines come as records of level DEBUG."""
    rest = ""
    for text in texts:
        *lines, rest = (rest + text).split("\n")
        for line in filter(None, lines):
            is_ours = line.startswith(_MARK)
            yield (
                json.loads(line[len(_MARK) :])
                if is_ours
                else {"level": logging.DEBUG, "text": line}
            )


def unpack(file: IO[bytes], checksum: str, folder: Path) -> None:
    if _checksum(file) != checksum:
        raise RunError("The run folder was damaged on its way back.")
    with zipfile.ZipFile(file) as archive:
        # The summary comes last: its status says that the other files are whole.
        names = sorted(archive.namelist(), key=lambda name: name == "summary.json")
        for name in names:
            parts = PurePosixPath(name).parts
            if not parts or any(p in ("/", "..") or "\\" in p or ":" in p for p in parts):
                raise RunError(f"The server sent a file with the name {name!r}.")
            if parts[0] in (*_STAYS, *_RENAMED):
                raise RunError(f"The server sent {name!r}, which is not its to write.")
        for old in folder.glob("checkpoint/round-*.safetensors"):
            old.unlink()
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with atomic.replacing(folder / name) as partial, partial.open("wb") as target:
                shutil.copyfileobj(archive.open(name), target)


def _checksum(file: Any) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()
