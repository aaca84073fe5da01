"""Downloads into a cache, checked against a known digest."""

import hashlib
import logging
import os
import shutil
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from fedlab.atomic import replacing
from fedlab.errors import InputError

log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RemoteFile:
    name: str
    digest: str  # "algorithm:hex"

    def matches(self, path: Path) -> bool:
        algorithm, _, expected = self.digest.partition(":")
        with path.open("rb") as file:
            return hashlib.file_digest(file, algorithm).hexdigest() == expected


def cache_folder() -> Path:
    if chosen := os.environ.get("FEDLAB_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedlab"


def fetch(file: RemoteFile, mirrors: tuple[str, ...], folder: Path) -> None:
    """Leaves an intact copy of `file` in `folder`, from the first mirror that has one."""
    target = folder / file.name
    if target.is_file() and file.matches(target):
        return
    problems = []
    for mirror in mirrors:
        url = mirror + file.name
        log.info("Downloading %s", url)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(target) as partial:
                with (
                    urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
                    partial.open("wb") as sink,
                ):
                    shutil.copyfileobj(response, sink)
                if not file.matches(partial):
                    raise ValueError("its checksum is wrong")
            return
        except (OSError, HTTPException, ValueError) as error:
            problems.append(f"{url} ({error})")
    raise InputError(
        f"Could not download {' or '.join(problems)}. Try again, or fetch the data yourself and "
        "name its folder with data.path."
    )
