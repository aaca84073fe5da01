"""What a run's scores rest on besides its keys and files: the libraries, and the model as built."""

import ast
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from fedlab.composing.recipes import RecipeConfig
from fedlab.config.catalog import GROUPS
from fedlab.config.code import file_places
from fedlab.config.schema import Config
from fedlab.models.architecture import Architecture
from fedlab.runs.result import versions
from fedlab.setup import Setup
from fedlab.support.user_code import sources_of

_ALWAYS = ("torch", "flwr", "numpy")
_OF_RECIPES = ("scipy", "scikit-learn", "transformers", "trl", "peft", "gymnasium", "rdkit", "pot")


def provenance_of(
    config: Config | RecipeConfig, setup: Setup | None, earlier: dict[str, Any]
) -> dict[str, Any]:
    """Return summary.json's `provenance`. `earlier` is the summary of the run that is resumed."""
    libraries = libraries_of(config)
    for name, then in recorded_libraries(earlier).items():
        if (now := libraries.get(name, then)) != then:  # the results mix both
            libraries[name] = then if then.endswith(f"/{now}") else f"{then}/{now}"
    if setup is None:
        return {"libraries": libraries}
    shape = list(setup.architectures[0].input_shape)
    samples = setup.task.layout.as_dict() if setup.task.layout.task else None
    about = {"input_shape": shape, "samples": samples, "layout": layout_of(setup.architectures)}
    return {"libraries": libraries, **about}


def libraries_of(config: Config | RecipeConfig) -> dict[str, str]:
    """Return the versions of the libraries that the run computes with, its user's included."""
    names = list[str]()
    if isinstance(config, RecipeConfig):
        names += _OF_RECIPES
        factories = [v for key, v in config.own_files().items() if key.endswith(".factory")]
    else:
        names += [name for group in GROUPS for name in getattr(config, group).libraries]
        factories = [holder[index] for holder, index in file_places(config.as_dict())]
    for factory in factories:
        names += _imported_libraries(Path(factory.rpartition(":")[0]))
    found = {name: _release(v) for name, v in versions().items() if name != "python"}
    for name in dict.fromkeys(names):
        with suppress(metadata.PackageNotFoundError):
            found[name] = _release(metadata.version(name))
    return found


def recorded_libraries(summary: dict[str, Any]) -> dict[str, str]:
    """Release 0.1.0's own version is left out, since its runs are judged by what has changed."""
    own = summary.get("provenance", {}).get("libraries", {})
    stated = {
        n: _release(v) for n, v in summary.get("versions", {}).items() if n in (own or _ALWAYS)
    }
    if stated.get("fedlab") == "0.1.0":
        del stated["fedlab"]
    return own | {name: v for name, v in stated.items() if "/" not in own.get(name, "")}


def changed_libraries(summary: dict[str, Any], config: Config | RecipeConfig) -> str:
    """Return a clause that names each library whose version is not the run's, or nothing."""
    then, now = recorded_libraries(summary), libraries_of(config)
    return ", ".join(
        f"{name} was {version} and is {now[name]}"
        for name, version in then.items()
        if now.get(name, version) != version
    )


def layout_of(architectures: Sequence[Architecture]) -> str:
    """Return a checksum of the models' layers and of their weights' shapes, but not values."""
    parts = [
        (
            repr(each.module),
            [(name, tuple(w.shape)) for name, w in (each.frozen | each.weights).items()],
        )
        for each in architectures
    ]
    text = re.sub(r" at 0x[0-9a-fA-F]+|fedlab_user_\w+", "", repr(parts))  # these vary by process
    return f"{zlib.crc32(text.encode()):08x}"


def _release(version: str) -> str:
    """A build, as in 2.13.0+cpu, counts as little as the device does."""
    return version.partition("+")[0]


def _imported_libraries(file: Path) -> Iterator[str]:
    modules = set()
    for node in (node for tree in sources_of(file).values() for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.add(node.module)
    tops = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    for top in sorted(tops - {*_ALWAYS, "fedlab", "strategies", "clients", "centralized"}):
        yield from _distributions().get(top, ())


@cache  # it reads every installed package's list of files
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())
