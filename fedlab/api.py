"""Starting and resuming runs."""

import os
from pathlib import Path

from fedlab.config import catalog
from fedlab.config.compose import flatten, method_named
from fedlab.config.deciding import RESUMABLE_KEYS
from fedlab.config.files import read_config
from fedlab.config.overrides import split
from fedlab.display import Display
from fedlab.errors import InputError, listing, suggest
from fedlab.federation import Federation
from fedlab.recipes import launch as recipes
from fedlab.recipes.config import RecipeConfig, compose_any
from fedlab.runs import launch
from fedlab.runs.folder import RunFolder
from fedlab.runs.result import Result
from fedlab.workers import single_threaded_operators

__all__ = ["Result", "resume", "run"]


def run(
    *overrides: str, config: str | os.PathLike[str] | None = None, quiet: bool = False
) -> Result:
    """Runs an experiment, as in `run("method=rfl", "rounds=5")`.

    `config` names a YAML file of keys, such as an earlier run's config.yaml; the overrides win
    over it. Raises InputError before any work starts, or RunError if the run cannot finish.
    """
    display = Display(quiet)
    with display.showing_log(), single_threaded_operators():
        settings = compose_any(overrides, None if config is None else read_config(Path(config)))
        if isinstance(settings, RecipeConfig):
            return recipes.start(settings)
        if settings.engine == "deploy":
            from fedlab.deploy import submit

            return submit.start(settings, display)
        return launch.start(settings, Federation.assemble, display)


def resume(folder: str | os.PathLike[str], *overrides: str, quiet: bool = False) -> Result:
    """Goes on from a run's last checkpoint, as in `resume("runs/first", "rounds=50")`."""
    run_folder = RunFolder(Path(folder).expanduser())
    run_folder.require_run()
    display = Display(quiet)
    with display.showing_log(), single_threaded_operators(), run_folder.locked():
        run_folder.read_summary()  # refuses a newer format, before its keys can confuse
        saved = run_folder.read_config()
        if not catalog.is_single_node(method_named({}, dict(flatten(saved)))):
            _require_resumable(overrides)
        settings = compose_any(overrides, saved)
        if isinstance(settings, RecipeConfig):
            return recipes.go_on(settings, run_folder, split(overrides))
        if settings.engine == "deploy":
            from fedlab.deploy import submit

            return submit.go_on(settings, run_folder, display)
        return launch.go_on(settings, run_folder, Federation.assemble, display)


def _require_resumable(overrides: tuple[str, ...]) -> None:
    for key in split(overrides):
        if key not in RESUMABLE_KEYS:
            raise InputError(
                f"{key} cannot change when a run resumes.{suggest(key, RESUMABLE_KEYS)} "
                f"These can: {listing(RESUMABLE_KEYS, 20)}."
            )
