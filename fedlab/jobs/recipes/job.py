"""A single-node method's recipe, from its start or from its finished parts."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from fedlab.composing.recipes import RecipeConfig, recipe_for
from fedlab.config.files import config_text
from fedlab.core.memory import explaining_failed_allocations
from fedlab.core.workers import available_cores
from fedlab.jobs.job import Job, Summary
from fedlab.jobs.recipes.recipe import Recipe
from fedlab.jobs.recipes.work import Work
from fedlab.report.display import Display
from fedlab.report.templates import render
from fedlab.runs.folder import RunFolder
from fedlab.runs.history import History
from fedlab.runs.provenance import provenance_of
from fedlab.runs.result import versions
from fedlab.runs.settings import result_settings
from fedlab.runs.sources import checksums
from fedlab.support import atomic
from fedlab.support.errors import InputError, RunError, listing

log = logging.getLogger(__name__)


def prepare(config: RecipeConfig) -> Recipe:
    """Read and check all input, and write nothing."""
    with explaining_failed_allocations(config):
        return recipe_for(config.method.name).for_config(config)


class RecipeJob(Job):
    def __init__(self, config: RecipeConfig, display: Display) -> None:
        super().__init__(config, display)
        self.writes = recipe_for(config.method.name).writes

    @property
    def stem(self) -> str:
        return self.config.method.name

    def is_complete(self, folder: RunFolder) -> bool:
        return folder.is_complete()

    def prepare(self, folder: RunFolder | None) -> None:
        config, before = self.config, folder.read_summary() if folder else {}
        if folder:
            self._require_same_origin(folder, before.get("origin"))
        self._recipe = prepare(config)
        self._started = {
            "rounds": 0,
            "personalised": False,
            "metrics": {},
            **dict.fromkeys(("bytes_up", "bytes_down", "seconds"), 0),
            "notes": self._recipe.notes,
            "sources": checksums(config),
            "origin": self._origin(),
            "versions": versions(),
            "provenance": provenance_of(config, None, before),
            "clients": [],
            "text": "",
            "tables": [],
        }

    def summary(self, status: str, error: str | None = None) -> Summary:
        return {"method": self.config.method.name, "status": status, "error": error} | self._started

    def run(self, folder: RunFolder, begin: Callable[[Sequence[str]], None]) -> Summary:
        config = self.config
        log.info("%s, into %s", config.method.name, folder.path)
        begin(self._recipe.notes)
        on_gpu = getattr(config, "device", "cpu").startswith("cuda")
        with History(folder.path, []) as history, explaining_failed_allocations(config):
            work = Work(
                folder.path, history, config.workers or (1 if on_gpu else available_cores())
            )
            try:
                work.record((outcome := self._recipe.run(work)).metrics)
            except InputError as error:  # the input was checked, so this run cannot finish
                raise RunError(str(error)) from error
        summary = self.summary("completed") | {
            "rounds": len(history.rows),
            "text": outcome.text,
            "metrics": {name: history.rows[-1][name] for name in outcome.metrics},
            "seconds": sum(row["seconds"] for row in history.rows),
            "tables": [asdict(table) for table in outcome.tables],
        }
        text = config_text(config)
        page = render("recipe.html.jinja", summary=summary, charts=outcome.charts, config_text=text)
        atomic.write(folder.path / "report.html", page)
        return summary

    def failed(self, folder: RunFolder, error: Exception, cause: str) -> Exception:
        failure = super().failed(folder, error, cause)
        # Sizes for which not even one part fits in memory are bad input.
        is_bad_input = isinstance(error, InputError) and not any(folder.path.glob("checkpoint/*"))
        return InputError(str(failure)) if is_bad_input else failure

    def _origin(self) -> dict[str, Any]:
        """Return what the finished parts follow from. A file may have moved, and been renamed."""
        sums = {key: source.rpartition("@")[2] for key, source in checksums(self.config).items()}
        return result_settings(self.config.as_dict(), sums)

    def _require_same_origin(self, folder: RunFolder, then: dict[str, Any] | None) -> None:
        if then is None and any(folder.path.glob("checkpoint/*.safetensors")):
            raise InputError(
                f"{folder.path} has lost its summary. Repeat it with fedlab run --config."
            )
        now = self._origin()
        if differing := [
            key for key, value in (then or {}).items() if now.get(key, value) != value
        ]:
            raise InputError(
                f"{listing(differing)} is not what it was when the run began. Undo that, or start "
                "a new run with fedlab run --config."
            )
