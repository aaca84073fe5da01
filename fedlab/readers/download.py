"""Downloads into a cache, checked against a known digest."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from fedlab.support.errors import InputError

log = logging.getLogger(__name__)
_RETRIES = 2


@dataclass(frozen=True)
class RemoteFile:
    name: str
    digest: str  # "algorithm:hex"


def cache_folder() -> Path:
    if chosen := os.environ.get("FEDLAB_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedlab"


def fetch(file: RemoteFile, mirrors: tuple[str, ...], folder: Path) -> None:
    """Leaves an intact copy of `file` in `folder`, from the first mirror that has one."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)  # its progress would bypass --quiet
    problems = []
    for mirror in mirrors:
        if not (folder / file.name).is_file():
            log.info("Downloading %s", mirror + file.name)
        source = pooch.Pooch(folder, mirror, {file.name: file.digest}, retry_if_failed=_RETRIES)
        try:
            source.fetch(file.name)
            return
        except (OSError, ValueError) as error:
            problems.append(f"{mirror}{file.name} ({error})")
    raise InputError(
        f"Could not download {' or '.join(problems)}. Try again, or fetch the data yourself and "
        "name its folder with data.path."
    )
