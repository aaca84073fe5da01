"""Loads a function that a config names as `my_file.py:name`."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from fedlab.errors import InputError, describe, suggest


def load_function(key: str, reference: str) -> Callable[..., Any]:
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


def _execute(path: Path) -> ModuleType:
    # A name of its own, so that a file called clients.py or torch.py replaces nothing.
    name = "fedlab_user_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for its neighbours; last, so that it shadows nothing
    # From source: cached bytecode goes stale when a file is edited within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
