"""DeFacto beside its ablations and imitation, on planted scenes or on the user's images."""

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from centralized.defacto import Matcher, ObjectDetector, ask, read_examples, train, warm_start
from centralized.defacto.answering import respond, seeing
from centralized.defacto.detection import DETECTOR
from centralized.defacto.evidence import ENCODER
from centralized.defacto.examples import QUESTIONS, images_in
from centralized.defacto.photos import Photo
from centralized.defacto.presentation import Presentation
from centralized.defacto.training import Imitation, Training
from centralized.defacto.variants import POSITIVE, Example, rows_of, wanted_response
from centralized.language.rows import grid_of
from centralized.training import Policy, Trained
from centralized.training.checkpoints import digest
from centralized.training.weights import save_model
from experiments.recipes.defacto import planted, report
from experiments.recipes.defacto.arms import ARMS, GIVEN, IMITATING, OURS, PLAIN, REINFORCED
from experiments.recipes.defacto.scenes import PRESENTATION, Scenes
from experiments.recipes.post_training import recipe as shared
from experiments.recipes.post_training.recipe import START, folder_of
from fedlab import stored_json
from fedlab.config.schema import Count, Inside, NonNegative, Positive, Section, Share, Whole
from fedlab.data.records import texts_in
from fedlab.errors import InputError
from fedlab.models.hub import Source
from fedlab.randomness import Stream
from fedlab.recipes.recipe import Outcome
from fedlab.recipes.work import Work
from fedlab.runs.result import Predictions

_BRIEFLY, _BRIEF_TOKENS = "Answer with a single word or a short phrase.", 16
_ONLY_ON_A_FILE = (
    *(f"method.{key}" for key in (*Presentation.model_fields, "tiles", "warm_learning_rate")),
    *("detector.source", "detector.threshold", "encoder.source", "encoder.similarity"),
)


class Options(shared.GroupOptions, Presentation):
    beta: NonNegative = 0.04
    warm_start: Whole | None = None
    warm_learning_rate: Positive = 5e-5
    tiles: bool = False
    scenes: Count = 200  # of the planted test


class ModelKeys(Section):
    source: Source = "HuggingFaceTB/SmolVLM-256M-Instruct"


class DetectorKeys(Section):
    source: Source = DETECTOR
    threshold: Inside = 0.7


class EncoderKeys(Section):
    source: Source = ENCODER
    similarity: Share = 0.6


class Grounding(shared.TrainingRecipe):
    writes = (*shared.TrainingRecipe.writes, "answers.csv", "evidence.jsonl")
    vision = True
    planted: ClassVar = {
        "repeats": 3,
        "baselines": True,
        "warm_start": planted.PRETRAINING,
        "steps": 100,
        "prompts": 24,
        "group_size": 4,
        "batch_size": 96,
        "learning_rate": 5e-4,
        "max_tokens": planted.MAX_TOKENS,
    }
    on_a_file: ClassVar = {
        "repeats": 1,
        "baselines": False,
        "warm_start": 100,
        "steps": 100,
        "prompts": 8,
        "group_size": 4,
        "batch_size": 4,
        "learning_rate": 2e-5,
        "max_tokens": 256,
    }

    class Keys(shared.TrainingKeys):
        method: Options
        data: shared.DataKeys
        model: ModelKeys  # type: ignore[assignment]
        detector: DetectorKeys
        encoder: EncoderKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.note_unused("the test is greedy", "method.samples")
        if self.is_planted:
            self.note_unused("the task is planted", *_ONLY_ON_A_FILE)
            self.shown = PRESENTATION
            return
        self.note_unused("the task is not planted", "method.scenes")
        self.shown = Presentation(**self.options.model_dump(include=set(Presentation.model_fields)))
        policy, keys, detector = self.pretrained(), config.data, config.detector
        read: Any = partial(
            read_examples,
            detector=ObjectDetector(
                detector.source or DETECTOR, threshold=detector.threshold, device=config.device
            ),
            matcher=Matcher(config.encoder.source, config.encoder.similarity),
            **keys.model_dump(include={"text", "label", "sheet"}),
        )
        self.train, self.test = self.train_and_test(
            partial(self._examples_in, read), lambda example: example.photo.checksum, repeats=True
        )
        rows = rows_of([*self.train, *self.test], self.shown, config.seed, [POSITIVE])
        self._mark += digest(rows)  # the file only names its images
        policy.require_room(rows, most := self.options.max_tokens)
        if long := sum(len(policy.tokenizer.tokenize(wanted_response(r))) >= most for r in rows):
            self.notes.append(
                f"{long:,} of {len(rows):,} examples need more than method.max_tokens to cite all "
                "of their evidence."
            )

    def load(self, source: str | Path) -> Policy:
        policy = seeing(super().load(source))
        if not self.options.tiles:
            _untile(policy.processor, self.shown.max_side)
        return policy

    def run(self, work: Work) -> Outcome:
        options, is_warmed = self.options, self.is_planted or self.options.warm_start
        if not self.is_planted:
            work.write("evidence.jsonl", _as_json_lines(self.train, self.test))
        starts = [START] if self.is_planted else [PLAIN, *[GIVEN] * bool(is_warmed), START]
        found = self.each(work, "The start", self._start, starts)
        arms = [*IMITATING, *reversed(REINFORCED)] if options.baselines else [OURS]
        found |= self.each(work, "Training", self._arm, arms)
        tests = {seed: rows_of(self._test(seed), self.shown, seed) for seed in self.seeds}
        results = report.Results(found, tests)
        work.write("answers.csv", results.answers_csv())
        return results.outcome(self._about(), self.notes)

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        keys = config.data
        if not keys.path:
            raise InputError("Only a run on data.path has a model that reads your images.")
        names = [keys.text] if keys.text else QUESTIONS
        grid = grid_of(file, names, keys.sheet)
        asked = list(zip(map(Photo.of, images_in(grid)), texts_in(grid, *names)))
        source = folder_of(folder, OURS, config.seed) / "model"
        policy = Policy(source, vision=True, device=config.device, dtype=config.dtype)
        most = config.method.max_tokens or cls.on_a_file["max_tokens"]
        found = [ask(policy, photo, question, max_tokens=most) for photo, question in asked]
        details: dict[str, list[Any]] = {
            "boxes": [json.dumps(np.round(each.boxes or [], 1).tolist()) for each in found],
            "abstains": [each.abstains for each in found],
            "well_formed": [each.is_well_formed for each in found],
        }
        answers = np.array([each.answer for each in found])
        return Predictions(list(grid.rows), answers, details=details)

    def _examples_in(self, read: Callable[[Path], list[Example]], path: Path) -> list[Example]:
        examples = read(path)
        if not self.config.data.test_file and len({each.photo for each in examples}) < 2:
            raise InputError(f"{path} needs usable questions on two images, to test on one.")
        return examples

    def _test(self, seed: int) -> list[Example]:
        if not self.is_planted:
            return self.test
        rng = Stream.of(seed).child("test").generator()
        return Scenes.draw(self.options.scenes, rng, held_out=True).examples()

    def _train(self, seed: int) -> list[Example]:
        if not self.is_planted:
            return self.train
        rng, count = Stream.of(seed).child("train").generator(), self.options.steps
        return Scenes.draw(math.ceil(count * self.options.prompts / 3), rng).examples()

    def _start(self, arm: str, seed: int, folder: Path) -> dict[str, Any]:
        steps = self.options.warm_start
        if self.is_planted:
            save_model(policy := planted.start(seed, steps), folder)
        elif arm == START and steps:
            policy = self._imitated(arm, seed, folder, steps).policy
        else:
            policy = self.load(self.config.model.source)
        return self._tested(policy, seed, is_plain=arm == PLAIN)

    def _arm(self, arm: str, seed: int, folder: Path) -> dict[str, Any]:
        options, variants = self.options, ARMS[arm].variants
        if arm in IMITATING and self.is_planted:
            save_model(policy := planted.taught(seed, variants, options.warm_start), folder)
            return self._tested(policy, seed)
        if arm in IMITATING:
            trained = self._imitated(arm, seed, folder, options.warm_start + options.steps)
            return self._tested(trained.policy, seed)
        source = shared.start_beside(folder, seed)
        if not self.is_planted and not options.warm_start:
            source = self.config.model.source
        elif not self.is_planted and arm != OURS:  # whose warm start must lack the variant too
            own = folder_of(folder.parents[1], f"{arm}_start", seed)
            source = self._imitated(arm, seed, own, options.warm_start).folder
        trained = train(
            self.load(source),
            self._train(seed),
            folder,
            variants=variants,
            trl={"lr_scheduler_type": "linear"} | self.trl,
            **self.settings(Training, seed).model_dump(),
            **self.shown.model_dump(),
        )
        return self._tested(trained.policy, seed) | {"history": trained.history}

    def _imitated(self, arm: str, seed: int, folder: Path, steps: int) -> Trained:
        rate = self.options.warm_learning_rate
        return warm_start(
            self.load(self.config.model.source),
            self.train,
            folder,
            variants=ARMS[arm].variants,
            **self.settings(Imitation, seed, steps=steps, learning_rate=rate).model_dump(),
            **self.shown.model_dump(),
        )

    def _tested(self, policy: Policy, seed: int, is_plain: bool = False) -> dict[str, Any]:
        shown, most = self.shown, self.options.max_tokens
        if is_plain:
            shown = shown.model_copy(update={"instruction": _BRIEFLY})
            most = min(most, _BRIEF_TOKENS)
        rows = rows_of(self._test(seed), shown, seed)
        return {"responses": respond(policy, rows, most, 4 * self.options.batch_size)}

    def _about(self) -> str:
        options = self.options
        grpo = f"{options.steps} steps of GRPO with {options.prompts} prompts"
        if self.is_planted:
            return (
                f"Planted scenes: {grpo}, from a start that has never seen a mask. SFT begins from "
                f"random weights. The test has {options.scenes:,} scenes of layouts held out."
            )
        train, test = (
            f"{len(own):,} questions on {len({each.photo for each in own}):,}"
            for own in (self.train, self.test)
        )
        return (
            f"{self.config.model.source}: {options.warm_start} steps of imitation and {grpo}, from "
            f"{train} images. The test has {test} other images."
        )


def _untile(processor: Any, side: int) -> None:
    """SmolVLM and its kin would enlarge any image to some 17 tiles. They get one, just as large as
    `side` needs.
    """
    eyes = processor.image_processor
    if not (hasattr(eyes, "do_image_splitting") and hasattr(eyes, "max_image_size")):
        return
    across = math.isqrt(processor.image_seq_len)  # tokens
    pixels = eyes.max_image_size["longest_edge"] // across  # of a token
    across = min(across, math.ceil(side / pixels))
    eyes.do_image_splitting, processor.image_seq_len = False, across**2
    eyes.size, eyes.max_image_size = ({"longest_edge": across * pixels} for _ in range(2))


def _as_json_lines(train: list[Example], test: list[Example]) -> str:
    """As `data.path` takes them, so that the detector need not run again."""
    records = (
        {
            "image": str(each.photo.source) if isinstance(each.photo.source, Path) else None,
            "question": each.question,
            "answer": each.answers,
            "evidence": each.evidence,
            "others": each.others,
            "split": split,
        }
        for split, own in (("train", train), ("test", test))
        for each in own
    )
    return stored_json.lines(records)
