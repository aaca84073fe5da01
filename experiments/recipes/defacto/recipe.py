"""DeFacto beside its ablations and imitation, on planted scenes or on the user's images."""

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from centralized.arguments import defaults_of
from centralized.defacto import (
    Matcher,
    ObjectDetector,
    ask,
    measure,
    read_examples,
    train,
    warm_start,
)
from centralized.defacto.answering import respond, seeing
from centralized.defacto.detection import DETECTOR
from centralized.defacto.evidence import ENCODER
from centralized.defacto.examples import QUESTIONS, images_in
from centralized.defacto.photos import Photo
from centralized.defacto.presentation import Presentation
from centralized.defacto.splits import marked_sides, originals
from centralized.defacto.training import Imitation, Training
from centralized.defacto.variants import NO_ROOM, POSITIVE, Example, rows_of, wanted_response
from centralized.language.rows import grid_of
from centralized.training import Policy, Trained
from centralized.training.checkpoints import digest
from centralized.training.weights import save_model
from experiments.recipes.defacto import planted, report
from experiments.recipes.defacto.arms import ARMS, GIVEN, IMITATING, OURS, PLAIN, REINFORCED
from experiments.recipes.defacto.protocol_1 import Protocol1Example
from experiments.recipes.defacto.scenes import PRESENTATION, Scenes
from experiments.recipes.post_training import recipe as shared
from experiments.recipes.post_training.recipe import START, folder_of
from experiments.recipes.pretrained import VisionKeys
from experiments.recipes.samples import ReportKeys, may_show_samples
from fedlab.config.schema import Count, Inside, NonNegative, Positive, Section, Share, Whole
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.notes import noting_warnings
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.jobs.recipes.work import Work
from fedlab.models.hub import Source
from fedlab.readers.records import texts_in
from fedlab.runs.result import Predictions
from fedlab.support import stored_json
from fedlab.support.errors import InputError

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


class DetectorKeys(Section):
    source: Source = DETECTOR
    threshold: Inside = defaults_of(ObjectDetector).threshold


class EncoderKeys(Section):
    source: Source = ENCODER
    similarity: Share = defaults_of(Matcher).similarity


class Grounding(shared.TrainingRecipe):
    writes = (*shared.TrainingRecipe.writes, "answers.csv", "evidence.jsonl")
    vision = True
    planted: ClassVar = shared.PLANTED | {
        "warm_start": planted.PRETRAINING,
        "steps": 100,
        "prompts": 24,
        "group_size": 4,
        "batch_size": 96,
        "learning_rate": 5e-4,
        "max_tokens": planted.MAX_TOKENS,
    }
    on_a_file: ClassVar = shared.ON_A_FILE | {
        "warm_start": 100,
        "prompts": 8,
        "group_size": 4,
        "batch_size": 4,
        "learning_rate": 2e-5,
        "max_tokens": 256,
    }

    class Keys(shared.TrainingKeys):
        method: Options
        data: shared.DataKeys
        model: VisionKeys
        detector: DetectorKeys
        encoder: EncoderKeys
        report: ReportKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.note_unused("the test is greedy", "method.samples")
        self.image_of: dict[Photo, str] = {}  # a key that the copies of an image share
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
            **keys.model_dump(include=shared.READING),
        )
        self.train, self.test = self._split(read)
        if not any(each.can_be_masked for each in self.train):
            raise InputError(
                f"No training example can be masked, since {NO_ROOM}. Give smaller evidence."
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
        arms = [*REINFORCED, *IMITATING] if options.baselines else [OURS]
        found |= self.each(work, "Training", self._arm, arms, self._told)
        tests = {seed: rows_of(self._test(seed), self.shown, seed) for seed in self.seeds}
        results = report.Results(found, tests, self.image_of, may_show_samples(self.config))
        work.write("answers.csv", results.answers_csv(None if self.is_planted else len(self.train)))
        return results.outcome(self._about(), self.notes)

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        keys = config.data
        if not keys.path:
            raise InputError("Only a run on data.path has a model that reads your images.")
        names = [keys.text] if keys.text else QUESTIONS
        grid = grid_of(file, names, keys.sheet, keys.encoding)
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

    def _split(self, read: Callable[[Path], list[Example]]) -> tuple[list[Example], list[Example]]:
        """Split by image: as `data.test_file` or the column `split` says, or else at random."""
        keys, is_old = self.config.data, self.config.protocol == 1
        with noting_warnings(self.notes):
            files = {Path(name): read(Path(name)) for name in (keys.path, keys.test_file) if name}
            if is_old:
                files = {
                    path: [Protocol1Example.like(each, path.is_dir()) for each in own]
                    for path, own in files.items()
                }
            sides = marked_sides(files[Path(keys.path)])
        photos = [each.photo for own in files.values() for each in own]
        self.image_of = {each: each.checksum for each in photos} if is_old else originals(photos)
        if copies := len(self.image_of) - len({*self.image_of.values()}):
            self.notes.append(f"{copies:,} images are copies of others, and stay on their side.")
        if sides and keys.test_file in (None, keys.path):
            self.note_unused("the file has a column split", "data.test")
            return sides[0], self._at_most_test_rows(sides[1])
        if sides:
            files[Path(keys.path)] = sides[0]
        if not keys.test_file and len({*self.image_of.values()}) < 2:
            raise InputError(f"{keys.path} needs usable questions on two images, to test on one.")
        return self.train_and_test(
            files.__getitem__, lambda example: self.image_of[example.photo], repeats=True
        )

    def _at_most_test_rows(self, test: list[Example]) -> list[Example]:
        """Keep the questions on at most `data.test_rows` images, as a random split does."""
        images = list(dict.fromkeys(self.image_of[each.photo] for each in test))
        if len(images) <= (most := self.config.data.test_rows):
            return test
        self.notes.append(f"{most:,} of {len(images):,} test images are drawn: see data.test_rows.")
        drawn = {images[n] for n in self._rng().permutation(len(images))[:most]}
        return [each for each in test if self.image_of[each.photo] in drawn]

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
        if options.warm_start and not self.is_planted and arm != OURS:
            # An ablation's warm start must lack the variant too.
            own = folder_of(folder.parents[1], f"{arm}_start", seed)
            policy = self.load(self._imitated(arm, seed, own, options.warm_start).folder)
        else:
            policy = self.load_start(folder, seed, options.warm_start > 0)
        trained = train(
            policy,
            self._train(seed),
            folder,
            variants=variants,
            trl={"lr_scheduler_type": "linear"} | self.trl,
            **self.settings(Training, seed).model_dump(),
            **self.shown.model_dump(),
        )
        return self._tested(trained.policy, seed) | {"history": trained.history}

    def _told(self, arm: str, seed: int, part: dict[str, Any]) -> str:
        found = measure(rows_of(self._test(seed), self.shown, seed), part["responses"])
        scores = f"accuracy {found.accuracy:.3f}, abstention {found.abstention:.3f}"
        return f"{ARMS[arm].title}, {scores}"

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
            f"{len(own):,} questions on {len({self.image_of[each.photo] for each in own}):,}"
            for own in (self.train, self.test)
        )
        return (
            f"{self.config.model.source}: {options.warm_start} steps of imitation and {grpo}, from "
            f"{train} images. The test has {test} other images."
        )


def _untile(processor: Any, side: int) -> None:
    """Make SmolVLM and similar models use one tile, just large enough for `side` pixels.

    They would otherwise enlarge any image to some 17 tiles.
    """
    image_processor = processor.image_processor
    if not all(hasattr(image_processor, key) for key in ("do_image_splitting", "max_image_size")):
        return
    across = math.isqrt(processor.image_seq_len)  # tokens
    pixels = image_processor.max_image_size["longest_edge"] // across  # of a token
    across = min(across, math.ceil(side / pixels))
    image_processor.do_image_splitting, processor.image_seq_len = False, across**2
    image_processor.size = {"longest_edge": across * pixels}
    image_processor.max_image_size = {"longest_edge": across * pixels}


def _as_json_lines(train: list[Example], test: list[Example]) -> str:
    """Write examples as `data.path` reads them, so another run has the same boxes and split."""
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
