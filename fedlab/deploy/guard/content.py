"""What a run brings to a site, besides its keys."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Content:
    """All that an owner must approve. Its digest is the same for every run that brings the same."""

    uses: list[str]  # a sentence for each key that names code, or something to load
    files: dict[str, bytes]

    @property
    def digest(self) -> str:
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        return hashlib.sha256(json.dumps([self.uses, hashes], sort_keys=True).encode()).hexdigest()

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def shown(text: str) -> str:
    """Return another party's text with escapes for what a terminal would hide or obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
