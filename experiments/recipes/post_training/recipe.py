"""A recipe that trains several arms from one start: on a planted task, or on the user's file."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from centralized.language.loading import fingerprint
from centralized.language.rows import identity, read_prompts
from centralized.training import Policy
from centralized.training.settings import Settings, require_vllm
from experiments.recipes.pretrained import ModelKeys, PretrainedKeys, source_of
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count, Encoding, Inside, Positive, Section, Whole
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.notes import noting_warnings
from fedlab.jobs.recipes.recipe import Recipe
from fedlab.jobs.recipes.work import Work
from fedlab.models.chat import Prompt
from fedlab.readers.tables.grids import Grid
from fedlab.support import extras
from fedlab.support.errors import InputError

Result = TypeVar("Result")
Kind = TypeVar("Kind", bound=Settings)
MODELS, START = "models", "start"
READING = {"text", "label", "sheet", "encoding"}  # the keys of data that readers take
# The defaults of method.* that all these recipes share.
PLANTED: dict[str, Any] = {"repeats": 3, "baselines": True}
ON_A_FILE: dict[str, Any] = {"repeats": 1, "baselines": False, "steps": 100}


class GroupOptions(Section):
    """Shared `method.*` keys. None means the default in the recipe's `planted` or `on_a_file`."""

    repeats: Count | None = None
    baselines: bool | None = None
    steps: Count | None = None
    prompts: Count | None = None
    batch_size: Count | None = None
    learning_rate: Positive | None = None
    max_tokens: Count | None = None
    samples: Count | None = None  # of each test question
    lora: Count | None = None
    save_every: Whole = 20
    group_size: Count | None = None
    vllm: bool = False


class DataKeys(Section):
    path: OwnFile = None
    test_file: OwnFile = None
    test: Inside = 0.2
    test_rows: Count = 200  # at most
    text: str | None = None
    label: str | None = None
    sheet: str | None = None
    encoding: Encoding = None


class TrainingKeys(PretrainedKeys):
    model: ModelKeys


class TrainingRecipe(Recipe):
    writes: ClassVar[tuple[str, ...]] = (MODELS,)
    vision: ClassVar[bool] = False
    least_group: ClassVar[int] = 2
    planted: ClassVar[Mapping[str, Any]]  # defaults of method.*
    on_a_file: ClassVar[Mapping[str, Any]]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        extras.require("trl", "peft")
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError(
                "A recipe runs in one process. For several, launch the library's train."
            )
        if config.device not in ("auto", "cpu", "cuda", "cuda:0"):
            raise InputError("Training takes the first GPU. Choose it with CUDA_VISIBLE_DEVICES.")
        self.is_planted = not config.data.path
        defaults = self.planted if self.is_planted else self.on_a_file
        missing = {key: v for key, v in defaults.items() if getattr(config.method, key) is None}
        self.options = config.method.model_copy(update=missing)
        if self.options.group_size < self.least_group:
            raise InputError(
                f"method.group_size should be at least {self.least_group}, since samples are "
                "compared."
            )
        self.seeds = [config.seed + repeat for repeat in range(self.options.repeats)]
        self._mark = ""
        if self.is_planted:
            unused = [f"data.{key}" for key in DataKeys.model_fields]
            unused += ["model.source", "device", "dtype", "method.vllm"]
            self.note_unused("without data.path the task and its model are planted", *unused)
        elif self.options.vllm:
            require_vllm("method.vllm")

    def pretrained(self) -> Policy:
        """Load `model.source` anew. Call this in `__init__`, so that a bad source fails early."""
        policy = self.load(source_of(self.config))
        self._mark = fingerprint(policy.model)
        return policy

    def load(self, source: str | Path) -> Policy:
        config = self.config
        device, dtype = ("cpu", "auto") if self.is_planted else (config.device, config.dtype)
        return Policy(source, vision=self.vision, device=device, dtype=dtype)

    def load_start(self, folder: Path, seed: int, is_warmed: bool = False) -> Policy:
        """Load the model from which the arm in `folder` begins.

        That is the saved arm `START` if the task is planted or there was a warm start, and
        otherwise `model.source`.
        """
        if self.is_planted or is_warmed:
            return self.load(folder_of(folder.parents[1], START, seed) / "model")
        return self.load(self.config.model.source)

    def settings(self, kind: type[Kind], seed: int, **changes: Any) -> Kind:
        """Build the settings class `kind` from the `method.*` keys that it has fields for."""
        own = self.options.model_dump(include=set(kind.model_fields), exclude_none=True)
        return kind.of(own | {"seed": seed} | changes)

    def sampling(self, seed: int, use: str) -> dict[str, Any]:
        """Return arguments for `Policy.sample`. Without gradients, a larger batch fits."""
        return {
            "max_tokens": self.options.max_tokens,
            "batch_size": 4 * self.options.batch_size,
            "seed": Stream.of(seed).child(use).seed(),
        }

    @classmethod
    def load_for_predict(
        cls, config: Any, file: Path, arm: Path
    ) -> tuple[Grid, list[Prompt], Policy]:
        """Return the table in `file`, its questions, and the model in the folder `arm`."""
        keys = config.data
        if not keys.path:
            raise InputError("Only a run on data.path has a model that reads your questions.")
        grid, questions = read_prompts(file, keys.text, keys.label, keys.sheet, keys.encoding)
        return grid, questions, Policy(arm / "model", device=config.device, dtype=config.dtype)

    @property
    def trl(self) -> dict[str, Any]:
        """Further fields of `GRPOConfig`."""
        uses_vllm = self.options.vllm and not self.is_planted
        return {"use_vllm": True, "vllm_mode": "colocate"} if uses_vllm else {}

    def split(self, questions: Sequence[Any]) -> tuple[list[int], list[int]]:
        """Return the indices for training and testing. Rows with one question stay on one side."""
        keys, texts = self.config.data, list(map(identity, questions))
        distinct = list(dict.fromkeys(texts))
        if len(distinct) < 2:
            raise InputError(f"{keys.path} needs two different questions, to test on one.")
        size = min(keys.test_rows, max(1, int(keys.test * len(distinct))))
        held = {distinct[index] for index in self._rng().permutation(len(distinct))[:size]}
        is_held = np.array([text in held for text in texts])
        return np.flatnonzero(~is_held).tolist(), np.flatnonzero(is_held).tolist()

    def train_and_test(
        self,
        read: Callable[[Path], list[Result]],
        question: Callable[[Result], Prompt],
        repeats: bool = False,
    ) -> tuple[list[Result], list[Result]]:
        """Return the training and test rows, from `data.path` and any `data.test_file`.

        No test question is trained on. Unless `repeats` is true, none is tested twice, which would
        narrow the intervals.
        """
        keys = self.config.data

        def once_each(rows: list[Result]) -> list[Result]:
            firsts: dict[str, Result] = {}
            for row in rows:
                firsts.setdefault(identity(question(row)), row)
            if repeats or len(firsts) == len(rows):
                return rows
            count = len(rows) - len(firsts)
            self.notes.append(f"{count:,} test rows repeat another's question, and are left out.")
            return list(firsts.values())

        with noting_warnings(self.notes):
            rows, test = read(Path(keys.path)), keys.test_file and read(Path(keys.test_file))
        if not test:
            kept, held = self.split([question(row) for row in rows])
            return [rows[index] for index in kept], once_each([rows[index] for index in held])
        self.note_unused("data.test_file is given", "data.test")
        test = once_each(test)
        asked = {identity(question(row)) for row in test}
        if not (train := [row for row in rows if identity(question(row)) not in asked]):
            raise InputError(
                "Every question of data.path is in data.test_file. Leave data.test_file out."
            )
        if shared := len(rows) - len(train):
            self.notes.append(
                f"{shared:,} rows of data.path are in data.test_file, and not trained on."
            )
        if len(test) > keys.test_rows:
            self.notes.append(
                f"{keys.test_rows:,} of {len(test):,} test rows are drawn: see data.test_rows."
            )
        return train, [
            test[n] for n in sorted(self._rng().permutation(len(test))[: keys.test_rows])
        ]

    def each(
        self,
        work: Work,
        stage: str,
        job: Callable[[str, int, Path], Result],
        arms: Iterable[str],
        tell: Callable[[str, int, Result], str] | None = None,
    ) -> dict[str, list[Result]]:
        """Run `job(arm, seed, folder)` for each arm and seed. The job trains into `folder`."""

        def told(name: tuple[str, str, int], part: Result) -> str | None:
            return tell and f"{tell(*name[1:], part)}, with seed {name[2]}"

        jobs = {
            (self._mark, arm, seed): partial(job, arm, seed, folder_of(work.folder, arm, seed))
            for arm in arms
            for seed in self.seeds
        }
        found: dict[str, list[Result]] = {}
        done = (work.parts if self.is_planted else work.parts_here)(stage, jobs, told)
        for (_, arm, seed), result in done.items():
            found.setdefault(arm, []).append(result)
            for checkpoint in folder_of(work.folder, arm, seed).glob("checkpoint-*"):
                shutil.rmtree(checkpoint)  # its part is saved, so it will not resume
        return found

    def _rng(self) -> np.random.Generator:
        return Stream.of(self.config.seed).child("split").generator()


def folder_of(run: Path, arm: str, seed: int) -> Path:
    return run / MODELS / f"{arm}-seed{seed}"
