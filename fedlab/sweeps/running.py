"""Carries out a sweep's runs through one of Hydra's launchers."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from fedlab import api
from fedlab.composing.federated import own_hydra
from fedlab.composing.recipes import RecipeConfig
from fedlab.config.files import config_text, read_keys
from fedlab.config.overrides import flatten
from fedlab.core.workers import available_cores, repeatable_arithmetic
from fedlab.jobs.recipes.job import prepare
from fedlab.report.display import Display
from fedlab.rounds.federation import Federation
from fedlab.runs.folder import RunFolder, make_folder
from fedlab.runs.result import Result, read_result
from fedlab.runs.sources import checksums
from fedlab.support import units
from fedlab.support.errors import InputError, RunError, describe, listing
from fedlab.sweeps.placing import place
from fedlab.sweeps.planning import Planned, plan

log = logging.getLogger(__name__)
# What any machine can be sent: a label, a config as YAML, a folder, and the keys for a resume.
_Job = tuple[str, str, str, list[str]]


def sweep(
    *overrides: str, config: str | os.PathLike[str] | None = None, quiet: bool = False
) -> list[Result]:
    """A run for each combination, as in `sweep("method=fedavg,rfl", "seed=0,1,2", "out=study")`.

    Finished runs are skipped and unfinished ones resumed. If any fails, the rest still run, and
    then RunError is raised.
    """
    for_hydra = [
        word for word in overrides if str(word).lstrip("+").startswith(("hydra/", "hydra."))
    ]
    ours = [word for word in overrides if word not in for_hydra]
    parent, runs = plan(ours, None if config is None else read_keys(Path(config)))
    with Display(quiet).showing_log(), repeatable_arithmetic():
        runs = place(parent, runs)
    waiting = [r for r in runs if not RunFolder(r.folder).is_complete(r.settings.get("rounds"))]
    _check(waiting)
    with _launcher(for_hydra) as (launch, at_once):
        make_folder(str(parent), "")
        with Display(quiet).showing_log():
            log.info("%d runs in %s; %d are finished.", len(runs), parent, len(runs) - len(waiting))
        jobs = [_job(run, f"{n}/{len(waiting)}", at_once) for n, run in enumerate(waiting, 1)]
        errors = launch(jobs, quiet) if jobs else []
    if failed := [f"{run.folder.name}: {e}" for run, e in zip(waiting, errors) if e]:
        raise RunError(f"{len(failed)} of {len(runs)} runs failed.\n" + "\n".join(failed[:10]))
    return [read_result(RunFolder(run.folder)) for run in runs]


def _check(runs: list[Planned]) -> None:
    """One seed of each setting is put together, so that a bad one stops the sweep at its start."""
    for run in runs:
        _require_planned_length(run)
    settings = {repr({k: v for k, v in run.settings.items() if k != "seed"}): run for run in runs}
    for run in settings.values():
        if isinstance(run.config, RecipeConfig):
            prepare(run.config)
        elif run.config.engine != "deploy":
            with repeatable_arithmetic():
                Federation.assemble(run.config)


def _require_planned_length(run: Planned) -> None:
    if (run.folder / "config.yaml").exists():
        rounds, planned = (
            RunFolder(run.folder).read_config().get("rounds"),
            run.settings.get("rounds"),
        )
        if rounds != planned:
            raise InputError(
                f"{run.folder} was resumed with rounds={rounds}, and this sweep has {planned}. "
                "Move or rename that folder, and the run is made anew."
            )


def _job(run: Planned, label: str, at_once: int) -> _Job:
    config = run.config
    if config.workers is None and at_once > 1:
        config = config.model_copy(update={"workers": max(1, available_cores() // at_once)})
    return label, config_text(config), str(run.folder), _own_files(run)


def _own_files(run: Planned) -> list[str]:
    """They have the content that they had when the run began, and may have moved since."""
    keys = dict(flatten(run.config.as_dict()))
    return [f"{key}='{keys[key]}'" for key in checksums(run.config) if keys.get(key)]


@contextmanager
def _launcher(keys: list[str]) -> Iterator[tuple[Callable[[list[_Job], bool], list[str]], int]]:
    """A function that gives each job's error or "", and how many jobs share this machine."""
    from hydra import compose, initialize
    from hydra._internal.callbacks import Callbacks
    from hydra.core.global_hydra import GlobalHydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.plugins import Plugins
    from hydra.errors import HydraException
    from hydra.types import HydraContext

    with (
        own_hydra(),
        initialize(None, version_base="1.3"),
        tempfile.TemporaryDirectory() as scratch,
    ):
        silent = ("hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null")
        try:
            tree = compose(
                None, [f"hydra.sweep.dir='{scratch}'", *silent, *keys], return_hydra_config=True
            )
        except HydraException as error:
            raise InputError(
                f"Hydra refuses {listing(keys)}: {' '.join(str(error).split())[:300]}"
            ) from None
        context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(tree))
        earlier = HydraConfig.instance().cfg

        def launch(jobs: list[_Job], quiet: bool) -> list[str]:
            launcher = Plugins.instance().instantiate_launcher(
                context, partial(_execute, jobs, quiet), tree
            )
            try:
                done = launcher.launch([[f"+job={index}"] for index in range(len(jobs))], 0)
            finally:
                HydraConfig.instance().cfg = earlier
            return [job.return_value for job in done]

        if not (at_once := int(tree.hydra.launcher.get("n_jobs", 1))):
            raise InputError("hydra.launcher.n_jobs should be at least 1, or -1 for every core.")
        yield launch, at_once if at_once > 0 else available_cores()


def _execute(jobs: Sequence[_Job], quiet: bool, chosen: Any) -> str:
    label, text, folder, files = jobs[chosen.job]
    try:
        if Path(folder, "config.yaml").exists():
            result = api.resume(folder, *files, quiet=True)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, "config.yaml").write_text(text, encoding="utf-8")
                result = api.run(f"out='{folder}'", config=Path(scratch, "config.yaml"), quiet=True)
    except (InputError, RunError, OSError) as error:
        return describe(error) if isinstance(error, OSError) else str(error)
    # Validation scores where there are any: a sweep is often for tuning.
    names = ("val_accuracy", "val_rmse", "val_loss", "accuracy", "rmse", "loss", *result.metrics)
    scores = (f"{n} {units.number(result.metrics[n])}" for n in names if n in result.metrics)
    with Display(quiet).showing_log():
        log.info("[%s] %s: %s", label, Path(folder).name, next(scores, "done"))
    return ""
