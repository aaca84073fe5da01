"""A method's own term of the loss, written in C so that the kernels can train under it."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from fedlab.stacking.kernels.library import address, own_library
from fedlab.stacking.kernels.program import Program
from fedlab.support.errors import InputError, describe

log = logging.getLogger(__name__)


@dataclass
class Compiled:
    address: int | None = None  # None if this machine lacks a means to compile it
    fault: str = ""
    compared_first: int | None = None  # the round


# A program lasts for one run, so the next run in the same process sees an edited file.
_functions: WeakKeyDictionary[Program, dict[Path, Compiled]] = WeakKeyDictionary()
_lock = threading.Lock()


class LoadedTerm(NamedTuple):
    addresses: tuple[int | None, int, int]  # of the function, its arrays and its settings
    held: Any  # what those point to
    function: Compiled


@dataclass(frozen=True)
class FeatureTerm:
    """A function of one sample's features and label, whose mean is added to the task's loss.

    Args:
        source: A C file that defines `term`, as `stacking/kernels/term.h` declares it.
        arrays: Returns the tensors that it reads. Only a compiled training calls it.
        settings: The numbers that it reads.
        tested: Whether your own tests hold it to its torch form. Otherwise each run compares them.

    Tensors of floating-point numbers arrive in the run's type, and all others as they are.
    """

    source: Path
    arrays: Callable[[], Sequence[Tensor]]
    settings: Sequence[float]
    tested: bool = False

    def load(self, program: Program, like: Tensor) -> LoadedTerm | None:
        with _lock:
            if self.source not in (known := _functions.setdefault(program, {})):
                known[self.source] = _compiled(Path(self.source), like)
        if (function := known[self.source]).fault:
            raise InputError(f"{self.source} {function.fault}")
        if function.address is None:
            return None
        arrays = [(v.to(like) if v.is_floating_point() else v).contiguous() for v in self.arrays()]
        tables = np.array([*map(address, arrays)], np.uintp), np.array(self.settings, np.float64)
        return LoadedTerm(
            (function.address, address(tables[0]), address(tables[1])), (arrays, tables), function
        )


def _compiled(source: Path, like: Tensor) -> Compiled:
    if not source.is_file():  # as on another machine, to which only Python files travel
        log.warning("%s does not exist, so its term runs on torch and is slower.", source)
        return Compiled()
    try:
        return Compiled(own_library(source, like).address_of("term"))
    except CalledProcessError as error:
        lines = error.stderr.decode(errors="replace").splitlines()
        return Compiled(fault="does not compile: " + next((n for n in lines if "error" in n), ""))
    except AttributeError:
        return Compiled(fault="defines no function named `term`.")
    except OSError as error:
        log.warning("%s runs on torch and is slower: %s", source, describe(error))
        return Compiled()
