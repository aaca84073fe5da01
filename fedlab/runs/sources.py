"""Checksums of the user's own data and code, by which two versions of one file are told apart."""

import ast
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from fedlab.config.schema import Config, FileData, TextFolder
from fedlab.data.files import require_path, visible_files
from fedlab.models.build import members_of
from fedlab.user_code import sources_of


def checksums(config: Config) -> dict[str, str]:
    """By key: the file's name and a checksum. Comments and layout of code do not count."""
    found = {}
    if isinstance(config.data, FileData | TextFolder) and config.data.path:
        require_path(path := Path(config.data.path))
        files = visible_files(path) if path.is_dir() else [path]
        parts = (
            f"{file.relative_to(path)} {_of_file(file, stat.st_mtime_ns, stat.st_size)}"
            for file, stat in zip(files, map(Path.stat, files))
        )
        found["data.path"] = f"{path.name}@{_of(parts)}"
    for key, sections in (("model", members_of(config.model)), ("method", [config.method])):
        factories = [Path(each.factory) for each in sections if hasattr(each, "factory")]
        trees = (
            tree for f in factories for tree in sources_of(Path(str(f).rpartition(":")[0])).values()
        )
        if factories:
            found[f"{key}.factory"] = (
                f"{'+'.join(f.name for f in factories)}@{_of(map(ast.unparse, trees))}"
            )
    return found


def _of(parts: Iterator[str]) -> str:
    return f"{zlib.crc32(' '.join(parts).encode(errors='replace')):08x}"


@lru_cache(maxsize=1 << 16)  # a sweep asks again for every run
def _of_file(path: Path, *changes_with: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum
