"""The runs that a server holds."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedlab.runs.folder import RunFolder
from fedlab.support.errors import InputError
from fedlab.wire import private


def runs_folder() -> Path:
    return private.flower_home() / "fedlab" / "runs"


def held_runs() -> list[dict[str, Any]]:
    """Return what `fedlab federation status` shows of each, oldest first."""
    from fedlab.runs.history import count_rows

    found = []
    for folder in sorted(runs_folder().glob("*/"), key=os.path.getmtime):
        with suppress(InputError, OSError, LookupError):
            summary = (run := RunFolder(folder)).read_summary()
            about = {name: summary[name] for name in ("method", "status")}
            if about["status"] == "running":
                with suppress(InputError), run.locked():  # then its process is gone
                    about["status"] = "stopped"
            found.append({"name": folder.name, "rounds": count_rows(folder), **about})
    return found
