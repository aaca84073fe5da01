"""KeyVT's views and tokens beside simpler choices, on questions about posed images."""

import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from centralized.arguments import defaults_of
from centralized.keyvt import (
    ImageTextScorer,
    VisionModel,
    select_tokens,
    select_views,
    transport_cost,
)
from centralized.keyvt.answering import budget_of, masks_of
from centralized.keyvt.relevance import asked_of
from centralized.keyvt.views import Indices, distances, evenly, segments
from centralized.keyvt.vision import Prompt
from experiments.recipes.keyvt import pictures, questions, tables
from experiments.recipes.keyvt.questions import Question
from experiments.recipes.keyvt.selectors import OURS, coverage_of, selectors
from experiments.recipes.keyvt.tables import UNPRUNED, arm_name
from experiments.recipes.pretrained import PretrainedKeys, PretrainedRecipe, VisionKeys, source_of
from experiments.recipes.samples import ReportKeys, may_show_samples
from fedlab.config.schema import Count, Inside, NonNegative, OneOrMore, Positive, Section, Whole
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.jobs.recipes.work import Work
from fedlab.models.hub import Source
from fedlab.models.loading import context_of, require_room
from fedlab.readers.image_files import opened
from fedlab.support.spreadsheets import csv_text
from fedlab.support.units import counted

_ALL = "All views"


class Options(Section):
    views: Count = 8
    keep: Annotated[tuple[Inside, ...], Field(min_length=1), OneOrMore] = (0.5, 0.25)
    translation_weight: NonNegative | None = None
    bin_width: Positive = defaults_of(select_views).bin_width
    steps: Whole = defaults_of(select_tokens).steps
    max_tokens: Count = 16
    batch_size: Count = defaults_of(VisionModel).batch_size
    baselines: bool = True


class ScorerKeys(Section):
    source: Source = None


class Selection(PretrainedRecipe):
    writes = ("answers.csv",)

    class Keys(PretrainedKeys):
        method: Options
        data: questions.DataKeys
        model: VisionKeys
        scorer: ScorerKeys
        report: ReportKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.stream, options = Stream.of(config.seed), config.method
        transport_cost(np.eye(1), [0])  # which says if POT is missing
        if config.data.path:
            self.note_unused("there is a data.path", "data.rooms")
        rng = self.stream.child("data").generator()
        self.questions = questions.read_questions(config.data, rng, self.notes)
        self.scorer: Callable[..., Any] = partial(asked_of, self.model, progress=False)
        if config.scorer.source:
            placing = {"device": config.device, "dtype": config.dtype}
            self.scorer = ImageTextScorer(config.scorer.source, **placing)
        for question in self.questions:
            self.model.require_plain(question.text)
        longest = max(self.questions, key=lambda question: len(question.text))
        shown = [opened(each) for each in longest.images[: options.views]]
        length = self.model.inputs(shown, longest.text)["input_ids"].shape[1]
        what = f"Lower method.views. The unpruned prompt for {longest.text!r} with its answer"
        require_room(self.model.model, length + options.max_tokens, what)

    @cached_property
    def model(self) -> Any:
        keys = self.config
        options = {"device": keys.device, "dtype": keys.dtype, "batch_size": keys.method.batch_size}
        return VisionModel(source_of(keys), **options)

    def run(self, work: Work) -> Outcome:
        jobs = {n: partial(self._ask, n, each) for n, each in enumerate(self.questions)}
        found, options = (
            list(self.parts(work, "Whole answers", jobs, self._told).values()),
            self.config.method,
        )
        trials = {
            arm: {key: [each["trials"][arm][key] for each in found] for key in first}
            for arm, first in found[0]["trials"].items()
            if all(arm in each["trials"] for each in found)
        }
        if options.baselines and _ALL not in trials:
            self.notes.append("All views together are beyond the model's context, and not tried.")
        lines = [
            [question.scene, question.text, arm, own["text"], " ".join(map(str, own["views"]))]
            for question, each in zip(self.questions, found)
            for arm, own in each["trials"].items()
        ]
        work.write(
            "answers.csv", csv_text([["scene", "question", "by", "answer", "views"], *lines])
        )
        first, ours = self.questions[0], trials[arm_name(OURS, options.keep[0])]
        has_answers = bool(first.answers)
        metrics = {"accuracy": np.mean(ours["right"])} if has_answers else {}
        metrics |= {"transport_cost": np.mean(ours["cost"]), "kl": np.mean(ours["divergence"])}
        shown = [
            tables.answers(trials, has_answers),
            tables.coverage(trials),
            tables.savings(trials),
        ]
        example = f"Its answer {ours['text'][0]!r} is to {first.text!r}. "
        text = (
            f"{self.model.name} on {counted(len(found), 'question')}, from at most "
            f"{counted(options.views, 'key view')} that "
            f"{self.config.scorer.source or 'the model itself'} finds relevant. "
            f"{example if may_show_samples(self.config) else ''}Encoding and scoring the views "
            f"took {sum(each['scoring'] for each in found):.0f} s, which pruning does not save."
            + " Intervals are 95%, over questions."
            * (len(found) > 1)
        )
        return Outcome(
            text, metrics | {"tokens": np.mean(ours["tokens"])}, shown, self._charts(found[0])
        )

    def _ask(self, number: int, question: Question) -> dict[str, Any]:
        options, count = self.config.method, len(question.images)
        relevance, scoring = _timed(self.scorer, question.images, question.text)
        geometry = options.model_dump(include={"translation_weight", "bin_width"})
        key_views: Any = partial(select_views, question.poses, relevance, **geometry)
        prompt = self._prompt(question, views := key_views(options.views))
        trials = {UNPRUNED: self._trial(question, views, prompt)}
        reference = trials[UNPRUNED]["answer"]
        expected, prompts = self.model.log_probs(prompt, reference), dict[str, Prompt]()
        seed = self.stream.child("tokens").child(number).seed()
        for keep in options.keep:
            for name, select in selectors(options.steps).items():
                if name == OURS or options.baselines:
                    budget = budget_of(len(prompt.visual), keep)
                    kept, choosing = _timed(select, prompt.visual, budget, seed)
                    pruned = prompts[arm_name(name, keep)] = prompt.keeping(kept)
                    trial = self._trial(question, views, pruned)
                    trial |= {"keep": keep, "kept": kept, "choosing": choosing}
                    trials[arm_name(name, keep)] = trial | coverage_of(prompt.visual, kept)
        others = {
            "Evenly spaced views": evenly(count, options.views),
            "Most relevant views": np.sort(np.argsort(-relevance, kind="stable")[: options.views]),
            **{
                f"{100 * keep:g}% as many key views": key_views(budget_of(len(views), keep))
                for keep in options.keep
            },
            _ALL: np.arange(count),
        }
        room = context_of(self.model.model) - options.max_tokens
        for name, own in others.items() if options.baselines else ():
            if len((whole := self._prompt(question, own)).embeddings) <= room:
                trials[name], prompts[name] = self._trial(question, own, whole), whole
        for name, own_prompt in prompts.items():
            gaps = (expected - self.model.log_probs(own_prompt, reference)).nan_to_num(0)
            trials[name]["divergence"] = max(0, float((expected.exp() * gaps).sum(1).mean()))
        shown = [question.images[n] for n in views]
        return {
            "trials": trials,
            "relevance": relevance,
            "scoring": scoring,
            "sizes": [len(each) for each in self.model.features(shown)],
            "grids": [self.model.grid(each) for each in shown if not number],
        }

    def _told(self, number: int, found: dict[str, Any]) -> str:
        name = arm_name(OURS, self.config.method.keep[0])
        own = found["trials"][name]
        reply = f"the answer is {own['text']!r}, and " * may_show_samples(self.config)
        return f"question {number + 1} with {name}: {reply}the KL is {own['divergence']:.3f}"

    def _prompt(self, question: Question, views: Indices) -> Prompt:
        return self.model.prompt([question.images[n] for n in views], question.text)

    def _trial(self, question: Question, views: Indices, prompt: Prompt) -> dict[str, Any]:
        answer, _, reading = self.model.greedy(prompt, self.config.method.max_tokens)
        text = self.model.text_of(answer)
        return {
            "text": text,
            "right": question.holds_answer(text)
            if self.config.protocol == 1
            else question.is_right(text),
            "views": views,
            "tokens": len(prompt.visual),
            "choosing": 0.0,
            "reading": reading,
            "answer": answer,
            "divergence": 0.0,
        }

    def _charts(self, found: dict[str, Any]) -> dict[str, str]:
        question, options = self.questions[0], self.config.method
        trial = found["trials"][arm_name(OURS, min(options.keep))]
        masks = masks_of(trial["kept"], found["sizes"])
        parts = segments(
            distances(question.poses, "w2c", options.translation_weight), options.bin_width
        )
        choice = pictures.choice(question.poses, parts, found["relevance"], trial["views"])
        if not may_show_samples(self.config):
            return {"Key views for the first question": choice}
        views = {
            n: (question.images[n], mask, grid)
            for n, mask, grid in zip(trial["views"], masks, found["grids"])
        }
        if not all(found["grids"]):
            self.notes.append("This model's tokens form no known grid, so no patch is marked.")
        crops = bool(getattr(self.model.processor.image_processor, "do_center_crop", False))
        return {
            f"Key views for: {question.text}": choice,
            f"Their key tokens, {100 * min(options.keep):g}% kept": pictures.patches(views, crops),
        }


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return a call's result and seconds. Results are on the CPU, so any GPU work has finished."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start
