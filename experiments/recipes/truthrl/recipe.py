"""TruthRL beside the binary reward and other baselines, on planted knowledge or the user's file."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from centralized.language import Server
from centralized.training import Policy, trainers
from centralized.training.settings import Settings
from centralized.training.weights import save_model
from centralized.truthrl import AliasJudge, LLMJudge, TernaryReward
from centralized.truthrl.answering import Reply, replies
from centralized.truthrl.judges import ABSTENTION, VERDICT_TOKENS, ExactJudge, Judge
from centralized.truthrl.questions import (
    INSTRUCTION,
    Question,
    contexts_in,
    read_questions,
    rows_of,
)
from centralized.truthrl.training import TruthSettings, train_on
from experiments.recipes.post_training import recipe as shared
from experiments.recipes.post_training.recipe import START, folder_of
from experiments.recipes.pretrained import first_request
from experiments.recipes.samples import ReportKeys, may_show_samples
from experiments.recipes.truthrl import baselines, report
from experiments.recipes.truthrl.planted import ABSTAINING, SILENT, PlantedKnowledge
from fedlab.config.schema import BelowOne, Count, Positive, Section, Whole
from fedlab.core.randomness import Stream
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.jobs.recipes.work import Work
from fedlab.models.chat import Row
from fedlab.models.hub import Source
from fedlab.runs.result import Predictions
from fedlab.support.errors import InputError
from fedlab.support.units import counted

_IMITATING = ("sft", "rejection", "r_tuning", "dpo")


class Options(shared.GroupOptions):
    cost: Positive = 1  # of a wrong answer
    instruction: str = INSTRUCTION
    warm_start: Whole = 30
    probe: Count | None = None
    probe_least: Count | None = None


class DataKeys(shared.DataKeys):
    hints: BelowOne = 0


class JudgeKeys(Section):
    source: Source = None
    server: str | None = None
    max_tokens: Count = VERDICT_TOKENS


class Truthfulness(shared.TrainingRecipe):
    writes = (*shared.TrainingRecipe.writes, "answers.csv")
    planted: ClassVar = shared.PLANTED | {
        "steps": 60,
        "prompts": 16,
        "group_size": 8,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "max_tokens": 3,
        "samples": 32,
        "probe": 16,
        "probe_least": 5,
    }
    on_a_file: ClassVar = shared.ON_A_FILE | {
        "prompts": 8,
        "group_size": 8,
        "batch_size": 8,
        "learning_rate": 2e-5,
        "max_tokens": 32,
        "samples": 4,
        "probe": 16,
        "probe_least": 1,
    }

    class Keys(shared.TrainingKeys):
        method: Options
        data: DataKeys
        judge: JudgeKeys
        report: ReportKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        options = self.options
        if options.probe_least > options.probe:
            raise InputError(f"method.probe_least should be at most method.probe, {options.probe}.")
        if not options.baselines:
            self.note_unused("no baseline is run", "method.probe", "method.probe_least")
        if self.is_planted:
            unused = ("judge.source", "judge.server", "method.instruction", "method.warm_start")
            self.note_unused("the task is planted", "data.hints", *unused)
            self.silent, self.instruction = SILENT, ""
            return
        self.silent, self.instruction = ABSTENTION, options.instruction
        keys = config.data
        read = partial(read_questions, **keys.model_dump(include=shared.READING))
        if config.protocol == 1:
            read = partial(read, identify=str)
        train, test = self.train_and_test(read, lambda question: question.text)
        rng = Stream.of(config.seed).child("questions").generator()
        shuffled = _hinted([train[n] for n in rng.permutation(len(train))], keys.hints, rng)
        # Every arm gets the same questions, and the warm start others if there are enough.
        self.train = shuffled[: options.steps * options.prompts]
        self.warm = shuffled[::-1][: options.warm_start * options.prompts]
        self.test = _hinted(test, keys.hints, rng)
        policy = self.pretrained()
        used = [*self.train, *self.warm, *self.test]
        policy.require_room(rows_of(policy, used, self.instruction), options.max_tokens)
        _ = self.judge  # which stands its trial before any work

    @cached_property
    def judge(self) -> Judge:
        name, url = self.config.judge.source, self.config.judge.server
        if url and not name:
            raise InputError("judge.source should name the model on judge.server.")
        if self.is_planted or not name:
            return _alias_judge(self.config)
        with first_request():
            return LLMJudge(
                Server(url, name) if url else name, max_tokens=self.config.judge.max_tokens
            )

    def run(self, work: Work) -> Outcome:
        options = self.options
        starts = [START] if self.is_planted or not options.warm_start else ["prompting", START]
        found: dict[str, list[Any]] = self.each(work, "The start", self._start, starts)
        probes = {seed: part["probe"] for seed, part in zip(self.seeds, found[START])}
        arms = [*_IMITATING * options.baselines, "binary", *["knowledge"] * options.baselines]
        found.update(self.each(work, "Training", partial(self._arm, probes), [*arms, "truthrl"]))
        for arm in [arm for arm, parts in found.items() if None in parts]:
            self.notes.append(f"{report.TITLES[arm]} is left out: no sample suits it as a target.")
            del found[arm]
        tests = [self._questions(seed)[1] for seed in self.seeds]
        work.write("answers.csv", report.answers_csv(found, tests, self.seeds))
        source = "Planted knowledge" if self.is_planted else self.config.model.source
        trained = len(self._questions(self.seeds[0])[0])
        opening = f"{source}: {counted(options.steps, 'step')} on {counted(trained, 'question')}"
        return report.outcome(
            opening, found, tests[0], options, self.notes, may_show_samples(self.config)
        )

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        arm = folder_of(folder, "truthrl", config.seed)
        grid, texts, policy = cls.load_for_predict(config, file, arm)
        questions = [Question(text, [], own) for text, own in zip(texts, contexts_in(grid))]
        rows = rows_of(policy, questions, config.method.instruction)
        most = config.method.max_tokens or cls.on_a_file["max_tokens"]
        found = [own[0] for own in policy.sample(rows, max_tokens=most, temperature=0)]
        details: dict[str, list[Any]] = {
            "abstains": [
                _alias_judge(config)(row["question"], each.text, []) == "abstain"
                for row, each in zip(rows, found)
            ],
            "cut": [not each.ended for each in found],
        }
        return Predictions(list(grid.rows), np.array([s.text for s in found]), details=details)

    def _questions(self, seed: int) -> tuple[list[Question], list[Question]]:
        task = PlantedKnowledge(seed) if self.is_planted else self
        return task.train, task.test

    def _start(self, arm: str, seed: int, folder: Path) -> dict[str, Any]:
        options = self.options
        if self.is_planted:
            policy = PlantedKnowledge(seed).start()
            save_model(policy, folder)
        else:
            policy = self.load(self.config.model.source)
            if arm == START and options.warm_start:
                settings = self.settings(Settings, seed, steps=options.warm_start)
                trainers.imitate(policy, self._warm_examples(policy), folder, settings)
        probe, votes = [], []
        if options.baselines and arm == START:
            probe, votes = (
                self._replies(policy, questions, options.probe, seed, name)
                for name, questions in zip(("probe", "votes"), self._questions(seed))
            )
        return self._tested(policy, seed) | {"probe": probe, "votes": votes}

    def _warm_examples(self, policy: Policy) -> list[Row]:
        """Return the warm start's examples. Abstentions ignore what the model knows."""
        rows = rows_of(policy, self.warm, self.instruction)
        due = np.diff(np.ceil(ABSTAINING * np.arange(len(rows) + 1)))
        return [
            row | {"completion": self.silent if abstains else row["answers"][0]}
            for row, abstains in zip(rows, due)
        ]

    def _arm(self, probes: Any, arm: str, seed: int, folder: Path) -> dict[str, Any] | None:
        options, probe = self.options, probes[seed]
        policy = self.load_start(folder, seed, options.warm_start > 0)
        rows = rows_of(policy, self._questions(seed)[0], self.instruction)
        if arm in _IMITATING:
            examples = baselines.examples(arm, rows, probe, options.probe_least, self.silent)
            if not examples:
                return None
            # Plain DPO also lowers the chosen answers, so it imitates them too.
            prefer = partial(trainers.prefer, options={"loss_type": ["sigmoid", "sft"]})
            train = prefer if arm == "dpo" else trainers.imitate
            trained = train(policy, examples, folder, self.settings(Settings, seed))
        else:
            reward = TernaryReward(self.judge, wrong=-options.cost)
            if arm == "binary":
                reward = TernaryReward(self.judge, abstain=-1)
            elif arm == "knowledge":
                reward.abstain_unknown, known = 1, baselines.known_in(probe, options.probe_least)
                rows = [row | {"known": is_known} for row, is_known in zip(rows, known)]
            settings = self.settings(TruthSettings, seed)
            trained = train_on(policy, rows, folder, reward, settings, self.trl)
        return self._tested(trained.policy, seed) | {"history": trained.history}

    def _tested(self, policy: Policy, seed: int) -> dict[str, Any]:
        test = self._questions(seed)[1]
        return {
            "sampled": self._replies(policy, test, self.options.samples, seed, "test"),
            "greedy": self._replies(policy, test, 1, seed, "test", temperature=0),
        }

    def _replies(
        self, policy: Policy, asked: list[Question], count: int, seed: int, use: str, **more: Any
    ) -> list[list[Reply]]:
        rows = rows_of(policy, asked, self.instruction)
        return replies(policy, rows, self.judge, count, **self.sampling(seed, use), **more)


def _alias_judge(config: Any) -> Judge:
    """Return the rule-based judge. The planted model writes one token, which must match."""
    return AliasJudge() if config.data.path and config.protocol > 1 else ExactJudge()


def _hinted(questions: list[Question], share: float, rng: np.random.Generator) -> list[Question]:
    """Put the answer in the context of `share` of the questions, so a small model knows some."""
    chosen = rng.permutation(len(questions)) < round(share * len(questions))
    return [
        replace(each, context=f"{each.context}\n\nA source says: {each.answers[0]}".strip())
        if is_chosen
        else each
        for each, is_chosen in zip(questions, chosen)
    ]
