"""Compares methods fairly: tune each on validation data, then score it on fresh, paired seeds."""

import itertools
import multiprocessing
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

import fedlab
from fedlab.config.compose import compose
from fedlab.workers import available_cores

SEEDS = range(5)
_FOLDER = Path("runs", "studies")


@dataclass(frozen=True)
class Arm:
    keys: str
    grid: Mapping[str, Sequence[object]]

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

    def carry_out(self) -> dict[str, list[fedlab.Result]]:
        """Prints the tuning scores and the final table, and returns each arm's final runs."""
        print(f"## {self.name}\n\n`{self.keys}`\n", flush=True)
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(available_cores(), spawn) as pool:
            chosen = self._tune(pool)
            jobs = [(arm, chosen[arm], seed, "") for arm in self.arms for seed in SEEDS]
            results = self._run_all(pool, "final", jobs)
        finals: dict[str, list[fedlab.Result]] = {arm: [] for arm in self.arms}
        for (arm, _, seed, _), result in zip(jobs, results):
            if result is None:
                raise fedlab.RunError(f"{arm} failed on seed {seed}.")
            finals[arm].append(result)
        self._print_table(chosen, finals)
        return finals

    def _tune(self, pool: Executor) -> dict[str, str]:
        settings = [(name, each) for name, arm in self.arms.items() for each in arm.candidates()]
        # Tuning reads val_* alone, so it need not spend time on test samples.
        jobs = [
            (*each, seed, "data.max_test=200") for each in settings for seed in self.tuning_seeds
        ]
        results = self._run_all(pool, "tuning", jobs)
        scores = [result.metrics[f"val_{self.metric}"] if result else 0 for result in results]
        means = dict(zip(settings, np.reshape(scores, (len(settings), -1)).mean(1)))
        for (arm, setting), score in means.items():
            print(f"    {arm}, {setting}: val_{self.metric} {score:.4f}", flush=True)
        return {
            arm: max((each for each in settings if each[0] == arm), key=means.__getitem__)[1]
            for arm in self.arms
        }

    def _run_all(
        self, pool: Executor, stage: str, jobs: list[tuple[str, str, int, str]]
    ) -> list[fedlab.Result | None]:
        keys, folders = [], []
        for arm, setting, seed, extra in jobs:
            keys.append(f"{self.keys} {self.arms[arm].keys} {setting} seed={seed} {extra}".split())
            folders.append(_FOLDER / self.name / stage / arm / f"{setting} seed={seed}")
        return list(pool.map(_run_or_resume, keys, folders))

    def _print_table(self, chosen: dict[str, str], finals: dict[str, list[fedlab.Result]]) -> None:
        def values(arm: str, metric: str) -> list[float]:
            return [(run.summary | run.metrics).get(metric, 0) for run in finals[arm]]

        first = next(iter(self.arms))
        columns = ["Method", "Tuned", self.metric, f"Paired, minus {first}", *self.also_shown]
        print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
        for arm in self.arms:
            gains = np.subtract(values(arm, self.metric), values(first, self.metric)).tolist()
            cells = [arm, f"`{chosen[arm]}`", interval(values(arm, self.metric))]
            cells.append("" if arm == first else interval(gains, "+"))
            for metric in self.also_shown:
                shown = values(arm, metric)
                cells.append(interval(shown) if "accuracy" in metric else f"{np.mean(shown):.3g}")
            print("| " + " | ".join(cells) + " |")
        print(flush=True)


def interval(shares: Sequence[float], sign: str = "") -> str:
    """The mean in percent, with the half-width of its 95% Student's t interval."""
    half_width = stats.t.ppf(0.975, len(shares) - 1) * stats.sem(shares)
    return f"{100 * np.mean(shares):{sign}.2f} ± {100 * half_width:.2f}"


def _run_or_resume(keys: list[str], folder: Path) -> fedlab.Result | None:
    """None if it diverges. A study that was stopped goes on where it was."""
    keys = [*keys, "workers=1", "eval.every=0", "checkpoint.every=0"]
    stamp, wanted = folder / "settings.json", compose(keys).model_dump_json(serialize_as_any=True)
    try:
        if (folder / "config.yaml").exists():
            if stamp.read_text() != wanted:
                raise fedlab.InputError(f"{folder} is from other settings. Remove it.")
            return fedlab.resume(folder, quiet=True)
        folder.mkdir(parents=True, exist_ok=True)
        stamp.write_text(wanted)
        return fedlab.run(*keys, f"out={folder}", quiet=True)
    except fedlab.RunError:
        return None
