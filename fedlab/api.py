"""Starting and resuming runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedlab.composing.federated import method_named
from fedlab.composing.objects import Objects
from fedlab.composing.recipes import RecipeConfig, compose_any
from fedlab.config import catalog
from fedlab.config.code import code_references
from fedlab.config.deciding import MOVABLE_KEYS, RESUMABLE_KEYS
from fedlab.config.files import read_keys
from fedlab.config.overrides import flatten, split
from fedlab.config.schema import Config
from fedlab.core.workers import repeatable_arithmetic
from fedlab.jobs import launcher
from fedlab.jobs.federated.job import FederatedJob
from fedlab.jobs.job import Job
from fedlab.jobs.recipes.job import RecipeJob
from fedlab.report.display import Display
from fedlab.runs.folder import RunFolder
from fedlab.runs.result import Result
from fedlab.support.errors import InputError, listing, suggest
from fedlab.support.user_code import giving

__all__ = ["Result", "resume", "run"]


def run(
    *overrides: str,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    model: Any = None,
    data: Any = None,
    test: Any = None,
    loss: Any = None,
    metrics: Any = None,
    local_update: Any = None,
) -> Result:
    """Run an experiment, as in `run("method=rfl", "rounds=5")`.

    Raises InputError before any work starts, or RunError if the run cannot finish.

    Args:
        config: A YAML file of keys, such as an earlier run's config.yaml. The overrides win.
        model: A module, a function or class that builds one, or a list of them for a mix.
        data: A Dataset for each client, in a dict or a list, or one Dataset to partition.
        test: One Dataset, or one for each client. Without it, a part of `data` is held out.
        loss: `loss(outputs, targets)`, which returns a batch's mean.
        metrics: Functions `metric(outputs, targets)` or torchmetrics objects, by name.
        local_update: `train(model, loader)`, a plain training loop for one client.
    """
    display, saved = Display(quiet), None if config is None else read_keys(Path(config))
    keys, given = Objects(model, data, test, loss, metrics, local_update).with_keys(
        overrides, saved
    )
    with display.showing_log(), repeatable_arithmetic(), giving(given):
        return launcher.start(_job_for(compose_any(keys, saved), display))


def resume(
    folder: str | os.PathLike[str],
    *overrides: str,
    quiet: bool = False,
    model: Any = None,
    data: Any = None,
    test: Any = None,
    loss: Any = None,
    metrics: Any = None,
    local_update: Any = None,
) -> Result:
    """Go on from a run's last checkpoint, as in `resume("runs/first", "rounds=50")`.

    Pass the same objects as to `run`. A module's present weights do not matter.
    """
    run_folder = RunFolder(Path(folder).expanduser())
    run_folder.require_run()
    display, objects = Display(quiet), Objects(model, data, test, loss, metrics, local_update)
    with display.showing_log(), repeatable_arithmetic(), run_folder.locked():
        run_folder.read_summary()  # refuses a newer format, before its keys can confuse
        saved = run_folder.read_config()
        if not catalog.is_single_node(method_named({}, dict(flatten(saved)))):
            _require_resumable(overrides, (*RESUMABLE_KEYS, *_movable(saved)))
        settings = compose_any(overrides, saved)
        if isinstance(settings, RecipeConfig):
            _require_resumable(overrides, settings.resumable_keys())
        with giving(objects.matched_to(saved)):
            return launcher.resume(_job_for(settings, display), run_folder)


def _movable(saved: dict[str, Any]) -> list[str]:
    """A file of code may have moved. The checkpoint refuses one of another name."""
    return [key for key, _ in code_references(saved) if key in MOVABLE_KEYS]


def _job_for(config: Config | RecipeConfig, display: Display) -> Job:
    if isinstance(config, RecipeConfig):
        return RecipeJob(config, display)
    if config.engine == "deploy":
        from fedlab.deploy.submit import Submission

        return Submission(config, display)
    return FederatedJob(config, display)


def _require_resumable(overrides: Sequence[str], allowed: Sequence[str]) -> None:
    for key in split(overrides):
        if key not in allowed:
            raise InputError(
                f"{key} cannot change when a run resumes.{suggest(key, allowed)} "
                f"These can: {listing(allowed, 20)}."
            )
