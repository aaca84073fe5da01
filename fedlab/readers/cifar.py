"""CIFAR-10's binary version. Its Python version is pickled, so it is never opened."""

import tarfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from fedlab.readers.dataset import Samples
from fedlab.support.errors import InputError

ARCHIVE = "cifar-10-binary.tar.gz"
_TRAIN = [f"data_batch_{number}.bin" for number in range(1, 6)]
_TEST = ["test_batch.bin"]
_RECORD_BYTES = 1 + 3 * 32 * 32  # a label, then the red, green and blue planes


def read_cifar(path: Path) -> tuple[Samples, Samples]:
    """The training and test sets, from the archive, its contents, or a folder with either."""
    try:
        batches = _read_batches(path)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot read CIFAR-10 from {path} ({reason}). Fetch it again.") from None
    for name in _TRAIN + _TEST:
        if name not in batches:
            raise InputError(
                f"{path} has no {name}. fedlab reads CIFAR-10's binary version ({ARCHIVE}); "
                "the Python version is pickled, and is not opened."
            )
        if not batches[name] or len(batches[name]) % _RECORD_BYTES:
            raise InputError(f"{name} in {path} is cut short. Fetch it again.")
    return _decode([batches[name] for name in _TRAIN]), _decode([batches[name] for name in _TEST])


def _read_batches(path: Path) -> dict[str, bytes]:
    wanted = _TRAIN + _TEST
    if path.is_dir():
        for folder in (path, path / "cifar-10-batches-bin"):
            if found := [name for name in wanted if (folder / name).is_file()]:
                return {name: (folder / name).read_bytes() for name in found}
        path = path / ARCHIVE
        if not path.is_file():
            return {}
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name in wanted and member.isfile() and (file := archive.extractfile(member)):
                batches[name] = file.read()
    return batches


def _decode(batches: list[bytes]) -> Samples:
    records = np.frombuffer(b"".join(batches), np.uint8).reshape(-1, _RECORD_BYTES)
    return Samples(records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0].astype(np.int64))
