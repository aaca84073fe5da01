"""Checksums of the user's own data and code, by which two versions of one file are told apart."""

import ast
import inspect
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from fedlab.composing.recipes import RecipeConfig
from fedlab.config.code import code_references
from fedlab.config.schema import Config
from fedlab.readers.files import require_path, visible_files
from fedlab.support.errors import InputError
from fedlab.support.user_code import is_given, load_function, sources_of

_unparsed = lru_cache(maxsize=64)(ast.unparse)


def checksums(config: Config | RecipeConfig) -> dict[str, str]:
    """Return each file's name and checksum by key. Comments and layout of code do not count."""
    if isinstance(config, RecipeConfig):
        return {
            key: _of_code([Path(name)]) if key.endswith(".factory") else of_data(Path(name))
            for key, name in config.own_files().items()
        }
    found = {}
    for key in ("path", "test_file", "schema") if config.data.is_own_files else ():
        if name := vars(config.data).get(key):
            found[f"data.{key}"] = of_data(Path(name))
    if table := getattr(config.clock, "path", None):
        found["clock.path"] = of_data(Path(table))
    if weights := getattr(config.model, "weights", None):
        with suppress(InputError):  # a resume needs the file no more
            found["model.weights"] = of_data(Path(weights))
    references = code_references(settings := config.as_dict())
    for key in dict(references):
        own = [reference for other, reference in references if other == key]
        names = settings["eval"]["metrics"] if key == "eval.metrics" else own
        parts = (part for reference in own for part in _code_of(key, reference))
        found[key] = f"{'+'.join(Path(name).name for name in names)}@{_of(parts)}"
    return found


def _code_of(key: str, reference: str) -> Iterator[str]:
    if is_given(reference):
        return iter([_described(load_function(key, reference))])
    return map(_unparsed, sources_of(Path(reference.rpartition(":")[0])).values())


def _described(thing: Any) -> str:
    """Return what tells an object from another of its name, such as two lambdas or two widths."""
    parts = [repr(thing), repr(thing.state_dict()) if isinstance(thing, nn.Module) else ""]
    if inspect.isfunction(thing):
        parts += [thing.__code__.co_code.hex(), repr(thing.__code__.co_names)]
        values = [*thing.__code__.co_consts, *(thing.__defaults__ or ())]
        with suppress(ValueError):  # a name that is not bound yet
            outside = inspect.getclosurevars(thing)
            values += [*outside.nonlocals.values(), *outside.globals.values()]
        parts += [repr(each) for each in values if isinstance(each, int | float | str | Tensor)]
    return re.sub(r"0x[0-9a-f]+", "", " ".join(parts))


def of_data(path: Path) -> str:
    require_path(path)
    files = visible_files(path) if path.is_dir() else [path]
    parts = (
        f"{file.relative_to(path)} {_of_file(file, stat.st_mtime_ns, stat.st_size)}"
        for file, stat in zip(files, map(Path.stat, files))
    )
    return f"{path.name}@{_of(parts)}"


def _of_code(factories: list[Path]) -> str:
    files = [Path(str(each).rpartition(":")[0]) for each in factories]
    trees = (tree for file in files for tree in sources_of(file).values())
    return f"{'+'.join(each.name for each in factories)}@{_of(map(ast.unparse, trees))}"


def _of(parts: Iterator[str]) -> str:
    return f"{zlib.crc32(' '.join(parts).encode(errors='replace')):08x}"


@lru_cache(maxsize=1 << 16)  # a sweep asks again for every run
def _of_file(path: Path, *changes_with: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum
