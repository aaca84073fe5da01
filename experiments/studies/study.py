"""Compares methods fairly: tune each on validation data, then score it on fresh, paired seeds."""

import itertools
import multiprocessing
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import fedlab
from fedlab.composing.federated import compose
from fedlab.core.intervals import half_width
from fedlab.core.workers import available_cores
from fedlab.data.public import PublicData
from fedlab.runs.folder import RunFolder
from fedlab.runs.provenance import changed_libraries

SEEDS = range(5)
FOLDER = Path("runs", "studies")


@dataclass(frozen=True)
class Arm:
    keys: str
    grid: Mapping[str, Sequence[object]] = field(default_factory=dict)
    tuned_as: str | None = None  # another arm, whose chosen setting this one takes

    def candidates(self) -> list[str]:
        return [
            " ".join(f"{key}={value}" for key, value in zip(self.grid, values))
            for values in itertools.product(*self.grid.values())
        ]


@dataclass(frozen=True)
class Study:
    name: str
    keys: str
    arms: dict[str, Arm]  # the first is the one that the others are paired against
    metric: str  # tuned as val_<metric>, and compared
    also_shown: tuple[str, ...]
    tuning_seeds: tuple[int, ...]
    tuning_window: int = 1  # the last evaluations that are averaged, against SGD's noise
    also_paired_with: tuple[str, ...] = ()
    seeds: range = SEEDS
    tuning_keys: str = ""  # further keys of the tuning runs alone

    def execute(self) -> dict[str, list[fedlab.Result]]:
        """Prints the tuning scores and the final table, and returns each arm's final runs."""
        config = compose(self.keys.split())
        has_own_test = isinstance(config.data, PublicData) or "data.test_file=" in self.keys
        if not has_own_test and config.partition.seed is None:
            raise fedlab.InputError(
                "A tuning seed's validation rows would be the other seeds' test rows. Fix "
                "partition.seed, or take a data set with a test set of its own."
            )
        print(f"## {self.name}\n\n`{self.keys}`\n", flush=True)
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(available_cores(), spawn) as pool:
            chosen = self._tune(pool)
            jobs = [(arm, chosen[arm], seed, "") for arm in self.arms for seed in self.seeds]
            results = self._run_all(pool, "final", jobs)
        finals: dict[str, list[fedlab.Result]] = {arm: [] for arm in self.arms}
        for (arm, _, seed, _), result in zip(jobs, results):
            if result is None:
                raise fedlab.RunError(f"{arm} failed on seed {seed}.")
            finals[arm].append(result)
        self._print_table(chosen, finals)
        return finals

    def _tune(self, pool: Executor) -> dict[str, str]:
        tuned = {name: arm for name, arm in self.arms.items() if not arm.tuned_as}
        settings = [(name, each) for name, arm in tuned.items() for each in arm.candidates()]
        # Tuning reads val_* alone, so it need not spend time on test samples.
        extra = f"data.max_test=200 {self.tuning_keys}"
        jobs = [(*each, seed, extra) for each in settings for seed in self.tuning_seeds]
        results = self._run_all(pool, "tuning", jobs)
        # A setting that diverges on any seed cannot be chosen.
        scores = [self._validation_score(result) if result else -np.inf for result in results]
        means = dict(zip(settings, np.reshape(scores, (len(settings), -1)).mean(1)))
        for (arm, setting), score in means.items():
            print(f"    {arm}, {setting}: val_{self.metric} {score:.4f}", flush=True)
        best = {
            arm: max((s for s in settings if s[0] == arm), key=means.__getitem__) for arm in tuned
        }
        return {name: best[arm.tuned_as or name][1] for name, arm in self.arms.items()}

    def _validation_score(self, result: fedlab.Result) -> float:
        name = f"val_{self.metric}"
        return float(
            np.mean([row[name] for row in result.history if name in row][-self.tuning_window :])
        )

    def _run_all(
        self, pool: Executor, stage: str, jobs: list[tuple[str, str, int, str]]
    ) -> list[fedlab.Result | None]:
        keys, folders = [], []
        for arm, setting, seed, extra in jobs:
            keys.append(f"{self.keys} {self.arms[arm].keys} {setting} seed={seed} {extra}".split())
            folders.append(FOLDER / self.name / stage / arm / f"{setting} seed={seed}")
        return list(pool.map(run_or_resume, keys, folders))

    def _print_table(self, chosen: dict[str, str], finals: dict[str, list[fedlab.Result]]) -> None:
        def values(arm: str, metric: str) -> list[float]:
            return [(run.summary | run.metrics).get(metric, 0) for run in finals[arm]]

        references = [next(iter(self.arms)), *self.also_paired_with]
        columns = ["Method", "Tuned", self.metric, *(f"Minus {arm}" for arm in references)]
        columns += self.also_shown
        print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
        for arm in self.arms:
            cells = [arm, f"`{chosen[arm]}`", interval(values(arm, self.metric))]
            for other in references:
                gains = np.subtract(values(arm, self.metric), values(other, self.metric)).tolist()
                cells.append("" if arm == other else interval(gains, "+"))
            for metric in self.also_shown:
                shown = values(arm, metric)
                cells.append(interval(shown) if "accuracy" in metric else f"{np.mean(shown):.3g}")
            print("| " + " | ".join(cells) + " |")
        print(flush=True)


def interval(shares: Sequence[float], sign: str = "") -> str:
    """The mean in percent, with its interval."""
    return f"{100 * np.mean(shares):{sign}.2f} ± {100 * half_width(shares):.2f}"


def run_or_resume(keys: list[str], folder: Path) -> fedlab.Result | None:
    """None if it diverges. A study that was stopped goes on where it was."""
    keys = ["workers=1", "eval.every=0", "checkpoint.every=0", *keys]
    stamp, wanted = folder / "settings.json", compose(keys).model_dump_json(serialize_as_any=True)
    try:
        if (folder / "config.yaml").exists():
            if stamp.read_text() != wanted:
                raise fedlab.InputError(f"{folder} is from other settings. Remove it.")
            if changed := changed_libraries(RunFolder(folder).read_summary(), compose(keys)):
                raise fedlab.InputError(f"{folder} is outdated, since {changed}. Remove it.")
            return fedlab.resume(folder, quiet=True)
        folder.mkdir(parents=True, exist_ok=True)
        stamp.write_text(wanted)
        return fedlab.run(*keys, f"out={folder}", quiet=True)
    except fedlab.RunError:
        return None


def read_images(path: Path) -> dict[str, Any]:
    """Return an archive's training and test images, whose pixels are bytes, scaled to [0, 1]."""
    with np.load(path) as arrays:
        images = {name: arrays[name] / np.float32(255) for name in ("x", "x_test")}
        return images | {name: arrays[name] for name in ("y", "y_test")}
