"""Checksums of the user's own data and code, by which two versions of one file are told apart."""

import ast
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from fedlab.config.schema import Config, FileData, TextFolder
from fedlab.data.files import require_path, visible_files
from fedlab.models.build import members_of
from fedlab.recipes.config import RecipeConfig
from fedlab.user_code import sources_of


def checksums(config: Config | RecipeConfig) -> dict[str, str]:
    """By key: the file's name and a checksum. Comments and layout of code do not count."""
    if isinstance(config, RecipeConfig):
        return {
            key: _of_code([Path(name)]) if key.endswith(".factory") else _of_data(Path(name))
            for key, name in config.own_files().items()
        }
    found = {}
    if isinstance(config.data, FileData | TextFolder) and config.data.path:
        found["data.path"] = _of_data(Path(config.data.path))
    for key, sections in (("model", members_of(config.model)), ("method", [config.method])):
        if factories := [Path(each.factory) for each in sections if hasattr(each, "factory")]:
            found[f"{key}.factory"] = _of_code(factories)
    return found


def _of_data(path: Path) -> str:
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
