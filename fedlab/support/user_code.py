"""Loads a function that a config names as `my_file.py:name`, or that was given from Python."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from fedlab.support.errors import InputError, describe, suggest

_opened: list[str] = []  # the folders that we put on the import path, newest first
_OURS = {"fedlab", "strategies", "clients", "centralized", "experiments"}

GIVEN = "python:"  # begins the name by which a config knows an object of the calling program
ARGUMENTS = {
    "model.factory": "model",
    "data.factory": "data",
    "train.loss": "loss",
    "train.update": "local_update",
    "eval.metrics": "metrics",
}
Given = dict[tuple[str, str], Callable[..., Any]]  # by key and reference
_given: ContextVar[Given] = ContextVar("given")


def is_given(reference: str) -> bool:
    return reference.startswith(GIVEN)


@contextmanager
def giving(objects: Given) -> Iterator[None]:
    """Let `load_function` find these objects, in this thread."""
    token = _given.set(objects)
    try:
        yield
    finally:
        _given.reset(token)


def load_function(key: str, reference: str) -> Callable[..., Any]:
    if is_given(reference):
        if (found := _given.get({}).get((key, reference))) is None:
            raise InputError(
                f"{key}={reference} stands for an object of a Python program, and fedlab stores "
                f"no code. Call this from Python, and pass it again as {ARGUMENTS.get(key)}=."
            )
        return found
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f"{key} should look like my_file.py:build, not {Path(reference).name}.")
    path = Path(file)
    module = load_module(key, path)
    function = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{key}: {path} has no function {name}.{suggest(name, vars(module))}")
    return function


def load_module(key: str, path: Path) -> ModuleType:
    if not path.is_file():
        neighbours = [other.name for other in path.parent.glob("*.py")]
        raise InputError(f"{key}: there is no file {path}.{suggest(path.name, neighbours)}")
    try:
        return _execute(path)
    except Exception as error:
        raise InputError(f"{key}: importing {path} raised {describe(error)}") from error


def sources_of(file: Path) -> dict[Path, ast.Module]:
    """A file, and the modules and packages beside it that it imports."""
    found, waiting, root = dict[Path, ast.Module](), [file], file.parent
    while waiting:
        if (path := waiting.pop(0)) in found:
            continue
        try:
            found[path], names = _parsed(path.read_bytes())
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {error}") from None
        for top in sorted({name.partition(".")[0] for name in names} - _OURS):
            waiting += [*root.glob(f"{top}.py"), *sorted(root.glob(f"{top}/**/*.py"))]
    return found


@lru_cache(maxsize=64)  # several keys may name one file
def _parsed(source: bytes) -> tuple[ast.Module, list[str]]:
    """Return a file's tree, and the modules that it imports."""
    tree, names = ast.parse(source), []
    for node in ast.walk(tree):
        names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return tree, names


def _open_folder(file: Path) -> None:
    """Makes the file import its own neighbours, as they are now, and not an earlier file's."""
    own, others = str(file.parent), [folder for folder in sys.path if folder not in _opened]
    if own not in others:
        _opened[:] = [own, *(folder for folder in _opened if folder != own)]
        sys.path[:] = [*others, *_opened]  # last, so that they shadow nothing
    for source in sources_of(file):
        place = source.relative_to(file.parent)
        name = ".".join(place.with_suffix("").parts).removesuffix(".__init__")
        origin = getattr(sys.modules.get(name), "__file__", None)
        if origin in [str(folder / place) for folder in map(Path, (own, *_opened))]:
            del sys.modules[name]
    importlib.invalidate_caches()


def _execute(path: Path) -> ModuleType:
    # A name of its own, so that a file called clients.py or torch.py replaces nothing.
    name = "fedlab_user_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From source: cached bytecode goes stale when a file is edited within the same second.
    code = compile(path.read_bytes(), path, "exec")
    _open_folder(path)
    exec(code, vars(module))
    return module
