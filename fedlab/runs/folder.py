"""Claiming a run folder, and reading one back."""

import itertools
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedlab.config.files import config_text, read_config
from fedlab.config.schema import Section
from fedlab.runs.migration import migrated
from fedlab.support import atomic, stored_json
from fedlab.support.errors import InputError
from fedlab.support.versions import RUN_FORMAT

_CONFIG, _SUMMARY, _SPARE = "config.yaml", "summary.json", ".summary.spare"
_OUTPUTS = (
    *(_CONFIG, _SUMMARY, "metrics.jsonl", "model.safetensors", "report.html", "run.log"),
    *(
        "checkpoint",
        "personal",
        "tensorboard",
        "inputs.json",
        "privacy.json",
        "initial.safetensors",
    ),
)


def make_folder(out: str | None, stem: str) -> Path:
    """The folder that `out` names, or a new one under runs/."""
    try:
        if out is not None:
            Path(out).expanduser().mkdir(parents=True, exist_ok=True)
            return Path(out).expanduser()
        stem += "-" + time.strftime("%Y%m%d-%H%M%S")
        for attempt in itertools.count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            with suppress(FileExistsError):
                path.mkdir(parents=True)
                break
        return path
    except OSError as error:
        raise InputError(
            f"Cannot create the run folder {error.filename}: {error.strerror}."
        ) from None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def require_unused(self, also: Sequence[str] = ()) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"out={self.path} is a file. Name a folder.")
        if (self.path / _CONFIG).exists() and (self.path / "run.log").exists():
            raise InputError(
                f"{self.path} already holds a run, which is never overwritten. Name another "
                "folder with out=, or go on with this one with fedlab resume."
            )
        if taken := [name for name in (*_OUTPUTS, *also) if (self.path / name).exists()]:
            raise InputError(
                f"{self.path} already holds {taken[0]}, which a run would overwrite. Name another "
                "folder with out=."
            )

    def require_run(self) -> None:
        if not (self.path / _CONFIG).is_file():
            raise InputError(f"{self.path} holds no run: there is no {_CONFIG} in it.")

    @contextmanager
    def locked(self, patience: float = 0) -> Iterator[None]:
        """The operating system frees the lock when its holder dies, however that happens."""
        lock = FileLock(self.path / ".lock", timeout=patience)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another fedlab process is working in {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def remove_leftovers(self) -> None:
        for folder in (self.path, self.path / "checkpoint", self.path / "personal"):
            atomic.remove_leftovers(folder)

    def read_config(self) -> dict[str, Any]:
        return migrated(read_config(self.path / _CONFIG), self.read_summary)

    def write_config(self, config: Section) -> None:
        atomic.write(self.path / _CONFIG, config_text(config))

    def read_summary(self) -> dict[str, Any]:
        """Empty if it is missing or damaged: all of it follows from the other files."""
        try:
            summary = json.loads((self.path / _SUMMARY).read_bytes())
            newer = summary["format"] > RUN_FORMAT
        except (OSError, ValueError, KeyError, TypeError):
            return {}
        if newer:
            raise stored_json.newer(self.path)
        return summary

    def is_complete(self, rounds: int | None = None) -> bool:
        summary = self.read_summary()
        has_ended = summary.get("stopped_early") or rounds in (None, summary.get("rounds"))
        return summary.get("status") == "completed" and bool(has_ended)

    def write_summary(self, summary: dict[str, Any]) -> None:
        atomic.write(self.path / _SUMMARY, _summary_lines(summary))

    @contextmanager
    def running(self, summary: dict[str, Any]) -> Iterator[None]:
        """Gives the folder the status `running`, with a spare summary for `write_ending`."""
        error = f"Cannot write to {self.path.absolute()}. Its disk may be full."
        failed = {"status": "failed", "error": error}
        atomic.write(self.path / _SPARE, _summary_lines(summary | failed), durable=False)
        try:
            self.write_summary(summary)
            del summary  # which lists every client, and would stay for the whole run
            yield
        finally:
            with suppress(OSError):
                (self.path / _SPARE).unlink()

    def write_ending(self, summary: dict[str, Any]) -> None:
        """Records that the run has stopped early, even on a full disk."""
        with suppress(OSError):
            try:
                self.write_summary(summary)
            except OSError:  # renaming takes no space, and frees that of the earlier summary
                (self.path / _SPARE).replace(self.path / _SUMMARY)
                self.write_summary(summary)


def _summary_lines(summary: dict[str, Any]) -> Iterator[str]:
    """Each client takes one line. Indenting a million of them would take gigabytes."""
    content: dict[str, Any] = {"format": RUN_FORMAT} | summary
    clients = content.pop("clients") if content.get("clients") else []
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
    if not clients:
        yield text + "\n"
        return
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
    yield f'{text[:-2]},\n "clients": [\n  {encode(clients[0])}'
    yield from (f",\n  {encode(client)}" for client in clients[1:])
    yield "\n ]\n}\n"


@contextmanager
def new_folder(out: str | None, stem: str) -> Iterator[RunFolder]:
    """An unused folder for the run, locked."""
    folder = RunFolder(make_folder(out, stem))
    with folder.locked():
        folder.require_unused()  # another process may have got there since the first check
        yield folder
