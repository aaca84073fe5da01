"""What the launcher needs of a run, whichever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from fedlab.report.display import Display
from fedlab.runs.folder import RunFolder
from fedlab.support.errors import RunError

Summary = dict[str, Any]  # the content of summary.json


class Job(ABC):
    """A federated run, a single-node recipe, or a run that is submitted to a server.

    The launcher owns the folder, its lock, its log and its status. A job does the work.
    """

    writes: tuple[str, ...] = ()  # files of its own, which a new run's folder must not hold

    def __init__(self, config: Any, display: Display) -> None:
        self.config, self.display = config, display
        self.resources = ExitStack()  # closed when the launcher is done, however the run ends

    @property
    def stem(self) -> str:
        """The start of the name of a folder that `out` does not name."""
        return f"{self.config.method.name}-{self.config.data.name}"

    @abstractmethod
    def prepare(self, folder: RunFolder | None) -> None:
        """Read and check all input, and write nothing. `folder` holds the run to resume, if any."""

    def is_complete(self, folder: RunFolder) -> bool:
        return folder.is_complete(self.config.rounds)

    @abstractmethod
    def run(self, folder: RunFolder, begin: Callable[[Sequence[str]], None]) -> Summary:
        """Do the work, write every output but the summary, and return the summary.

        Call `begin(notes)` just before the work starts. It stores the config, gives the folder
        the status `running`, and shows the notes to the user.
        """

    @abstractmethod
    def summary(self, status: str, error: str | None = None) -> Summary:
        """Return the summary of the work so far."""

    def late_notes(self, summary: Summary) -> list[str]:
        """Return the notes to show at the end. Those shown before are not repeated."""
        return summary["notes"]

    def failed(self, folder: RunFolder, error: Exception, cause: str) -> Exception:
        """Return the error to raise, once the launcher has recorded the failure."""
        return RunError(f"{cause} Details are in {folder.path / 'run.log'}.")
