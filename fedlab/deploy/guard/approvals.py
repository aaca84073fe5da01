"""The content that runs have brought to a site, and which of it the owner has approved.

Each lies in a folder `approvals/DIGEST`. It is approved while that holds the file `approved`.
"""

import re
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fedlab.deploy.guard import audit
from fedlab.deploy.guard.content import Content, shown
from fedlab.support import atomic, stored_json
from fedlab.support.errors import InputError

SHORT = 16  # digits by which a digest is named
_MOST_WAITING = 20


@dataclass(frozen=True)
class Approvals:
    site: Path

    def is_approved(self, digest: str) -> bool:
        return (self._folder / digest / "approved").is_file()

    def ask(self, content: Content) -> None:
        """Keep the content for the owner to read."""
        if (folder := self._folder / content.digest).exists():
            return
        waiting = (self._folder / each for each in self.digests() if not self.is_approved(each))
        for old in sorted(waiting, key=lambda each: each.stat().st_mtime)[: 1 - _MOST_WAITING]:
            shutil.rmtree(old)
        with atomic.replacing_folder(folder) as new:
            stored_json.write(new / "uses.json", {"uses": content.uses})
            content.write(new / "files")

    def digests(self) -> list[str]:
        return sorted(path.parent.name for path in self._folder.glob("[0-9a-f]*/uses.json"))

    def read(self, given: str) -> Content:
        """Return the content whose digest begins so, as it now is on the disk."""
        found = [digest for digest in self.digests() if digest.startswith(given.lower())]
        if not re.fullmatch(f"[0-9a-fA-F]{{{SHORT},64}}", given) or len(found) != 1:
            raise InputError(
                f"No run has brought content with the digest {given}. Give at least its first "
                f"{SHORT} digits, as fedlab federation status shows them."
            )
        root = self._folder / found[0] / "files"
        paths = (path for path in sorted(root.rglob("*")) if path.is_file())
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        content = Content(stored_json.read(root.with_name("uses.json"), lambda uses: uses), files)
        if content.digest != found[0]:
            raise InputError(
                f"The files in {root} have been changed, so they are not what would run. Delete "
                f"{root.parent}, and the run brings them again."
            )
        return content

    def review(self, given: str | None) -> str:
        """Return the text of one content, or of all that waits."""
        waiting = [digest for digest in self.digests() if not self.is_approved(digest)]
        parts = []
        for content in map(self.read, [given] if given else waiting):
            short = content.digest[:SHORT]
            parts += [f"Digest {content.digest}", *(f"  {shown(use)}" for use in content.uses)]
            for name, file in content.files.items():
                parts += [f"\n--- {name}", *(f"| {shown(line)}" for line in _lines(file))]
            action = "revoke" if self.is_approved(content.digest) else "approve"
            parts.append(f"\nTo {action} it: fedlab federation {action} {self.site} {short}\n")
        return "\n".join(parts) or "Nothing waits for approval."

    def decide(self, given: str, approve: bool) -> str:
        digest = self.read(given).digest
        mark, verb = self._folder / digest / "approved", "approved" if approve else "revoked"
        audit.record_decision(self.site, verb, digest)
        if approve:
            atomic.write(mark, datetime.now(UTC).isoformat(timespec="seconds"), private=True)
        else:
            mark.unlink(missing_ok=True)
        return f"{digest[:SHORT]} is {verb}."

    @property
    def _folder(self) -> Path:
        return self.site / "approvals"


def _lines(file: bytes) -> list[str]:
    """Cut where Python does, so that no code hides behind a carriage return."""
    return [line.decode(errors="backslashreplace").expandtabs() for line in file.splitlines()]
