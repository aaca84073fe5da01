"""What can be chosen by name, read from the config files alone."""

import re
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from fedlab.support.errors import InputError

# Found by position and not by import, because a user's own `experiments` may shadow ours.
INSTALL_ROOT = Path(__file__).resolve().parents[2]
CONFIG_DIR = INSTALL_ROOT / "experiments" / "conf"
PIECES = ("aggregator", "privacy", "compression")
GROUPS = ("method", "data", "partition", "model", *PIECES, "clock")


def names(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG_DIR / group).glob("*.yaml"))


@cache
def entry(group: str, name: str) -> dict[str, Any]:
    """Return the section that `group=name` brings. The caller must not change it."""
    content = yaml.safe_load((CONFIG_DIR / group / f"{name}.yaml").read_text(encoding="utf-8"))
    return content.get(group, content)  # a method's file also sets keys outside its section


def class_of(group: str, name: str, task: str | None = None) -> type[Any]:
    """Return the class that the file of `group=name` names. It declares that choice's keys.

    A model's file may name another class for a method's own `task`.
    """
    section = entry(group, name)
    return load_class(section.get("for_tasks", {}).get(task, section["class"]))


def classes_of(group: str, task: str | None = None) -> dict[str, type[Any]]:
    return {name: class_of(group, name, task) for name in names(group)}


def is_single_node(method: object) -> bool:
    return method in names("method") and "recipe" in entry("method", str(method))


def pools(method: str) -> bool:
    """Return whether a method trains on all clients' samples in one place."""
    return bool(entry("method", method).get("pools"))


def posed_tasks() -> list[str]:
    """Return the values of `data.task`. The other tasks each belong to one method."""
    return [name for name in names("task") if entry("task", name).get("posed_by_data")]


def claims() -> dict[str, list[str]]:
    """Each method's claims, found in the source text so that nothing heavy is imported."""
    found = {}
    for method in names("method"):
        if module := entry("method", method).get("claims"):
            source = INSTALL_ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
            found[method] = re.findall(r"^@claim\(.*\)\ndef (\w+)", source, re.MULTILINE)
    return found


def import_ours(module: str) -> ModuleType:
    _refuse_shadowing(module.partition(".")[0])
    return import_module(module)


def load_class(reference: str) -> type[Any]:
    module, _, attribute = reference.partition(":")
    return getattr(import_ours(module), attribute)


def _refuse_shadowing(package: str) -> None:
    spec = find_spec(package)
    if spec is None:
        return
    found = Path(spec.origin or next(iter(spec.submodule_search_locations or [package])))
    if found.resolve() != INSTALL_ROOT / package / "__init__.py":
        raise InputError(
            f"{found} hides fedlab's own package '{package}' from Python. Rename it, start "
            "Python in another folder, or use the fedlab command, which works from here."
        )
