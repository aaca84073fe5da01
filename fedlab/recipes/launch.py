"""Carries out a recipe in a run folder, from its start or from its finished parts."""

import logging
import shlex
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedlab import atomic
from fedlab.config.files import config_text
from fedlab.display import logging_to
from fedlab.errors import InputError, RunError, describe, listing
from fedlab.recipes.config import RecipeConfig, recipe_for
from fedlab.recipes.recipe import Outcome, Recipe
from fedlab.recipes.work import Work
from fedlab.report.templates import render
from fedlab.runs.folder import RunFolder, new_folder
from fedlab.runs.history import History
from fedlab.runs.result import Result, read_result, versions
from fedlab.runs.settings import result_settings
from fedlab.runs.sources import checksums
from fedlab.workers import available_cores

log = logging.getLogger(__name__)


def start(config: RecipeConfig) -> Result:
    kind = recipe_for(config.method.name)
    if config.out is not None:
        RunFolder(Path(config.out).expanduser()).require_unused(kind.writes)
    recipe = kind.for_config(config)
    with new_folder(config.out, config.method.name) as folder:
        return _carry_out(recipe, folder)


def go_on(config: RecipeConfig, folder: RunFolder, changed: Collection[str]) -> Result:
    """The caller holds the folder's lock."""
    allowed = ["workers", *config.own_files()]
    if refused := [key for key in changed if key not in allowed]:
        raise InputError(f"{refused[0]} cannot change in this run. These can: {listing(allowed)}.")
    if folder.is_complete():
        log.info("The run is complete.")
        return read_result(folder)
    then, now = folder.read_summary().get("origin"), _origin(config)
    if then is None and any(folder.path.glob("checkpoint/*.safetensors")):
        raise InputError(f"{folder.path} has lost its summary. Repeat it with fedlab run --config.")
    if differing := [key for key, value in (then or {}).items() if now.get(key, value) != value]:
        raise InputError(
            f"{listing(differing)} is not what it was when the run began. Undo that, or start a "
            "new run with fedlab run --config."
        )
    return _carry_out(recipe_for(config.method.name).for_config(config), folder)


def _origin(config: RecipeConfig) -> dict[str, Any]:
    """What the finished parts follow from. A file may have moved, and been renamed."""
    sums = {key: source.rpartition("@")[2] for key, source in checksums(config).items()}
    return result_settings(config.as_dict(), sums)


def _carry_out(recipe: Recipe, folder: RunFolder) -> Result:
    config = recipe.config
    summary: dict[str, Any] = {
        "method": config.method.name,
        "status": "running",
        "error": None,
        "rounds": 0,
        "personalised": False,
        "metrics": {},
        "bytes_up": 0,
        "bytes_down": 0,
        "seconds": 0,
        "notes": recipe.notes,
        "sources": checksums(config),
        "origin": _origin(config),
        "versions": versions(),
        "clients": [],
        "text": "",
        "tables": [],
    }
    folder.write_config(config)
    folder.remove_leftovers()
    with logging_to(folder.path / "run.log"), History(folder.path, []) as history:
        folder.write_summary(summary)
        log.info("%s, into %s", config.method.name, folder.path)
        for note in recipe.notes:
            log.warning("%s", note)
        on_gpu = getattr(config, "device", "cpu").startswith("cuda")
        workers = config.workers or (1 if on_gpu else available_cores())
        shown, work = len(recipe.notes), Work(folder.path, history, workers)
        try:
            work.record((outcome := recipe.run(work)).metrics)
        except KeyboardInterrupt:
            folder.write_summary(summary | {"status": "interrupted"})
            log.warning("Interrupted. Go on with: fedlab resume %s", shlex.quote(str(folder.path)))
            raise
        except Exception as error:
            log.debug("The run failed", exc_info=True)
            cause = str(error) if isinstance(error, RunError | InputError) else describe(error)
            folder.write_summary(summary | {"status": "failed", "error": cause})
            raise RunError(f"{cause} Details are in {folder.path / 'run.log'}.") from error
        for note in recipe.notes[shown:]:
            log.warning("%s", note)
    summary |= {
        "status": "completed",
        "rounds": len(history.rows),
        "text": outcome.text,
        "metrics": {name: history.rows[-1][name] for name in outcome.metrics},
        "seconds": sum(row["seconds"] for row in history.rows),
        "tables": [asdict(table) for table in outcome.tables],
    }
    atomic.write(folder.path / "report.html", _page(summary, outcome, config))
    folder.write_summary(summary)  # last: its status says that the other files are whole
    return read_result(folder)


def _page(summary: dict[str, Any], outcome: Outcome, config: RecipeConfig) -> str:
    text = config_text(config)
    return render("recipe.html.jinja", summary=summary, charts=outcome.charts, config_text=text)
