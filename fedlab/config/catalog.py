"""What can be chosen by name, read from the config files alone."""

import re
from pathlib import Path
from typing import Any

import yaml

# Found by position and not by import, because a user's own `experiments` may shadow ours.
INSTALL_ROOT = Path(__file__).resolve().parents[2]
CONFIG_DIR = INSTALL_ROOT / "experiments" / "conf"
GROUPS = ("method", "data", "partition", "model", "aggregator", "privacy", "compression")


def names(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG_DIR / group).glob("*.yaml"))


def entry(group: str, name: str) -> dict[str, Any]:
    """The section that `group=name` brings."""
    content = yaml.safe_load((CONFIG_DIR / group / f"{name}.yaml").read_text(encoding="utf-8"))
    return content.get(group, content)  # a method's file also sets keys outside its section


def is_single_node(method: object) -> bool:
    return method in names("method") and "recipe" in entry("method", str(method))


def claims() -> dict[str, list[str]]:
    """Each method's claims, found in the source text so that nothing heavy is imported."""
    found = {}
    for method in names("method"):
        if module := entry("method", method).get("claims"):
            source = INSTALL_ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
            found[method] = re.findall(r"^@claim\(.*\)\ndef (\w+)", source, re.MULTILINE)
    return found
