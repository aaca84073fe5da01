"""Files that are either whole or absent, whenever the process dies."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SUFFIX = ".partial"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds `path` to an error of the system that names no file, as that of a full disk does."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a path to write, which replaces `target` unless the block raises.

    A durable file reaches the disk before it is renamed, and so survives a power cut too.
    """
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{_SUFFIX}")
    try:
        with naming(target):
            yield partial
            if durable:
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_folder(target: Path) -> Iterator[Path]:
    """Yields a folder to fill, so that `target` is never seen half written."""
    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    yield partial
    shutil.rmtree(target, ignore_errors=True)
    partial.rename(target)


def write(
    target: Path,
    content: str | bytes | Iterator[str] | list[memoryview],
    *,
    durable: bool = True,
    private: bool = False,
) -> None:
    """A private file is readable by its owner alone, from its first byte."""
    with replacing(target, durable=durable) as partial:
        if private:
            partial.touch(0o600)
        if isinstance(content, Iterator | list):
            with partial.open("wb") as file:
                file.writelines(content if isinstance(content, list) else map(str.encode, content))
        else:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_leftovers(folder: Path) -> None:
    """Deletes the partial files that a killed process left in `folder`."""
    for partial in folder.glob(f".*.{'[0-9a-f]' * 8}{_SUFFIX}"):
        partial.unlink()
