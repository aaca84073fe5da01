"""What a run shows while it goes: log lines and a progress bar, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fedlab.report.scores import baseline_text, headline
from fedlab.support import units

Row = Mapping[str, Any]
_log = logging.getLogger("fedlab")
_PLAIN_UPDATES = 10  # lines of progress where there is no terminal to redraw a bar in


class Display(logging.Handler):
    def __init__(self, quiet: bool) -> None:
        super().__init__(logging.WARNING if quiet else logging.INFO)
        self._quiet = quiet
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        text = "Warning: " * warning + record.getMessage()
        self._console.print(text, style="yellow" if warning else None, soft_wrap=True)

    @contextmanager
    def showing_log(self) -> Iterator[None]:
        level, propagate = _log.level, _log.propagate
        _log.setLevel(logging.DEBUG)
        _log.propagate = False
        try:
            with _attached(self):
                yield
        finally:
            _log.setLevel(level)
            _log.propagate = propagate

    @contextmanager
    def progress(self, done: Sequence[Row], rounds: int) -> Iterator[Callable[[Row], None]]:
        """Yields a function to call with the metrics of each round after those `done`."""
        has_widgets = self._console.is_jupyter and find_spec("ipywidgets") is not None
        live = self._console.is_terminal or has_widgets
        columns = (
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
        )
        bar = Progress(
            "Rounds",
            *columns,
            TextColumn("{task.description}"),
            console=self._console,
            disable=self._quiet or not live,
            refresh_per_second=4,
        )
        task = bar.add_task("", total=rounds, completed=len(done))

        def advance(row: Row) -> None:
            name = headline(row) or "train_loss"
            score = f"{name} {units.number(row[name])}" if name in row else ""
            if baseline := baseline_text(row, name):
                score += f" ({baseline})"
            bar.update(task, completed=row["round"], description=score)
            tenth = max(1, rounds // _PLAIN_UPDATES)
            if not live and (row["round"] % tenth == 0 or row["round"] == rounds):
                filled = 20 * row["round"] // rounds
                _log.info("[%-20s] round %d/%d  %s", "#" * filled, row["round"], rounds, score)

        if bar.disable:
            yield advance
        else:
            with bar:
                yield advance


class _LogFile(logging.FileHandler):
    """On a full disk the log is cut short, and the run reports the cause itself."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Also keeps the log in a file, with the tracebacks that the screen is spared."""
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    with _attached(handler):
        yield


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    _log.addHandler(handler)
    try:
        yield
    finally:
        _log.removeHandler(handler)
        handler.close()
