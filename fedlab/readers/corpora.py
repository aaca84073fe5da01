"""Text that is already on the machine."""

import re
import sysconfig
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from fedlab.support.errors import InputError

_PACKAGES = {"de": "fortunes-de", "en": "fortunes", "es": "fortunes-es", "it": "fortunes-it"}
_PACKAGE_LISTS = Path("/var/lib/dpkg/info")
_MODULES = ("argparse", "inspect", "tarfile", "difflib", "ipaddress", "configparser")


def bundled_text() -> dict[str, list[str]]:
    """Python's manual and source code, and two of scikit-learn's tables. The manual's topics
    contain one another, so each paragraph is taken once.
    """
    from pydoc_data.topics import topics

    library, tables = Path(sysconfig.get_path("stdlib")), files("sklearn") / "datasets" / "data"
    domains = {
        "code": [(library / f"{name}.py").read_text("utf-8") for name in _MODULES],
        "numbers": [
            (tables / name).read_text("utf-8") for name in ("breast_cancer.csv", "wine_data.csv")
        ],
        "prose": ["\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))],
    }
    return {name: [" ".join(text.split()) for text in texts] for name, texts in domains.items()}


def fortunes(languages: Sequence[str] = tuple(_PACKAGES)) -> dict[str, list[str]]:
    """Debian's fortune cookies by language, one document each, less the offensive sets."""
    domains, packages = {}, {language: _PACKAGES[language] for language in languages}
    for language, package in packages.items():
        listed = _PACKAGE_LISTS / f"{package}.list"  # the packages share one folder
        if not listed.is_file():
            raise InputError(
                f"The fortunes need Debian's packages: apt install {' '.join(packages.values())}"
            )
        paths = [Path(line) for line in sorted(listed.read_text().splitlines())]
        domains[language] = [
            " ".join(fortune.split())
            for path in paths
            if _is_fortune_file(path)
            for fortune in re.split(
                r"^%\s*$", path.read_text("utf-8", "replace"), flags=re.MULTILINE
            )
        ]
    return domains


def _is_fortune_file(path: Path) -> bool:
    in_place = "games/fortunes" in path.as_posix() and "off" not in path.parts
    return in_place and path.is_file() and not path.is_symlink() and path.suffix != ".dat"
