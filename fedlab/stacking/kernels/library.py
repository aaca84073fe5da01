"""Compiles the kernels for this processor on their first use, and keeps the result on disk."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedlab.support import atomic
from fedlab.support.errors import describe

log = logging.getLogger(__name__)
_SOURCE = Path(__file__).with_name("kernels.c")
_TYPES = {torch.float32: "float", torch.float64: "double"}
# None of these changes how NaN and infinity spread, by which a diverged client is known.
_FLAGS = "-O3 -std=gnu11 -shared -fPIC -fno-math-errno -fno-trapping-math -ffp-contract=fast"
_FLAGS += " -Werror=implicit-function-declaration"
_INSTRUCTIONS = {
    "AVX2": "-mavx2 -mfma",
    "AVX512": "-mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma -mprefer-vector-width=512",
}
_lock = threading.Lock()


class Library:
    def __init__(self, file: Path) -> None:
        self._functions = ctypes.CDLL(str(file))  # which lets other threads run during a call

    @property
    def lanes(self) -> int:
        """The numbers in a vector."""
        return self._functions.lanes()

    def address_of(self, function: str) -> int | None:
        return ctypes.cast(getattr(self._functions, function), ctypes.c_void_p).value

    def call(self, name: str, *arguments: Any) -> None:
        """Arrays, tensors and structures go by their address, and None as a null pointer."""
        if getattr(self._functions, name)(*(ctypes.c_int64(address(a)) for a in arguments)):
            raise MemoryError("The compiled kernels found no memory for one client's model.")


def address(thing: Any) -> int:
    if isinstance(thing, torch.Tensor):
        return thing.data_ptr()
    if isinstance(thing, np.ndarray):
        return thing.ctypes.data
    return ctypes.addressof(thing) if isinstance(thing, ctypes.Structure) else thing or 0


def library_for(like: torch.Tensor) -> Library | None:
    """Return None if these numbers have no kernels, or if this machine cannot build them."""
    if not like.is_cpu or like.dtype not in _TYPES:
        return None
    with _lock:
        return _loaded(_command(like))


def own_library(source: Path, like: torch.Tensor) -> Library:
    """Compile a method's own file, again whenever it or a header that it includes has changed."""
    command = _command(like)
    return Library(_built(source, command, _compiler_output(command, "-E", source)))


def _command(like: torch.Tensor) -> str:
    instructions = _INSTRUCTIONS.get(torch.backends.cpu.get_cpu_capability(), "")
    return f"{os.environ.get('CC') or 'cc'} {_FLAGS} {instructions} -DREAL={_TYPES[like.dtype]}"


@cache
def _loaded(command: str) -> Library | None:
    compiler, remedy = command.split()[0], "Install GCC or Clang, or name one in the variable CC."
    code = b"".join(file.read_bytes() for file in sorted(_SOURCE.parent.glob("*.[ch]")))
    try:
        return Library(_built(_SOURCE, command, code))
    except subprocess.CalledProcessError as error:
        log.debug("The compiler said: %s", error.stderr.decode(errors="replace"))
        problem = f"`{compiler}` cannot compile the kernels (run.log has its errors)"
    except OSError as error:
        problem = f"No C compiler `{compiler}` was found"
        if error.filename != compiler:
            problem = f"The kernels cannot be kept in {_folder()} ({describe(error)})"
            remedy = "Name another place in the variable XDG_CACHE_HOME."
    log.warning("%s, so training runs on torch and is slower. %s", problem, remedy)
    return None


def _folder() -> Path:
    """Not under FEDLAB_CACHE, which other users may be able to write to."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedlab", "kernels")


def _built(source: Path, command: str, code: bytes) -> Path:
    """A file's name ends in its checksum, because loading a damaged one would kill the process."""
    machine = f"{command} {platform.system()} {platform.machine()} {platform.libc_ver()}"
    key = _digest(machine.encode() + code)
    for file in _folder().glob(f"{key}-*.so"):
        if file.stem == f"{key}-{_digest(file.read_bytes())}":
            return file
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        _compiler_output(command, source, "-o", output := Path(scratch, "output.so"), "-lm")
        content = output.read_bytes()
    atomic.write(file := _folder() / f"{key}-{_digest(content)}.so", content)
    return file


def _compiler_output(command: str, *arguments: str | Path) -> bytes:
    whole = [*shlex.split(command), "-I", *map(str, (_SOURCE.parent, *arguments))]
    return subprocess.run(whole, check=True, capture_output=True).stdout


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
