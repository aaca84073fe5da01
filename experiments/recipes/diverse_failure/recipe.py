"""Diverse failure beside plain GRPO and other baselines, or a vote on a file of samples."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from centralized.arguments import defaults_of
from centralized.diverse_failure import AntiVoteReward, DiverseFailureReward, anti_vote, refine
from centralized.diverse_failure.answers import INSTRUCTION, extract_answer
from centralized.diverse_failure.problems import Problem, instruction_for, read_problems, rows_of
from centralized.diverse_failure.refinement import FEEDBACK, asked_again, refine_all
from centralized.diverse_failure.rewards import Mode
from centralized.diverse_failure.sampling import ballots_of
from centralized.diverse_failure.training import options_for
from centralized.diverse_failure.voting import leaders, unified_ballots
from centralized.language.answers import Answer
from centralized.language.equality import same_answer
from centralized.language.rows import instructed
from centralized.training import Policy
from centralized.training.completions import Reward, text_of
from centralized.training.settings import GroupSettings
from centralized.training.trainers import grpo
from centralized.training.weights import save_model
from experiments.recipes.diverse_failure import report
from experiments.recipes.diverse_failure.planted import REQUEST, PlantedMisconception
from experiments.recipes.diverse_failure.report import ANTI, COOLED, OURS, PLAIN
from experiments.recipes.diverse_failure.voting import Voting
from experiments.recipes.post_training import recipe as shared
from experiments.recipes.post_training.recipe import START, folder_of
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count, NonNegative, OneOrMore, Positive, Whole
from fedlab.jobs.recipes.recipe import Outcome, Recipe
from fedlab.jobs.recipes.work import Work
from fedlab.models.chat import Prompt
from fedlab.runs.result import Predictions
from fedlab.support.errors import InputError
from fedlab.support.units import counted

_REWARD = defaults_of(DiverseFailureReward)


class Options(shared.GroupOptions):
    alpha: NonNegative = _REWARD.alpha
    mode: Mode = _REWARD.mode
    votes: Count | None = None
    anti_votes: bool | None = None
    anti_weight: NonNegative = defaults_of(anti_vote).anti_weight
    rounds: Whole = defaults_of(refine).rounds  # of refinement
    instruction: str = INSTRUCTION
    baseline_entropy: Positive = 0.1
    baseline_temperature: Positive = 0.6


class DataKeys(shared.DataKeys):
    samples_file: OwnFile = None
    columns: Annotated[list[str], OneOrMore] = []  # noqa: RUF012
    decoys: Literal["shared", "own"] = "shared"


class DiverseFailure(shared.TrainingRecipe):
    writes = (*shared.TrainingRecipe.writes, "answers.csv", "votes.csv")
    planted: ClassVar = shared.PLANTED | {
        "steps": 15,
        "prompts": 16,
        "group_size": 8,
        "batch_size": 128,
        "learning_rate": 3e-4,
        "max_tokens": 6,
        "samples": 256,
        "votes": 9,
        "anti_votes": True,
    }
    on_a_file: ClassVar = shared.ON_A_FILE | {
        "prompts": 8,
        "group_size": 8,
        "batch_size": 8,
        "learning_rate": 1e-5,
        "max_tokens": 256,
        "samples": 16,
        "votes": 9,
        "anti_votes": False,
    }

    class Keys(shared.TrainingKeys):
        method: Options
        data: DataKeys

    @classmethod
    def for_config(cls, config: Any) -> Recipe:
        return Voting(config) if config.data.samples_file else cls(config)

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        options, keys = self.options, config.data
        if options.samples < options.votes:
            raise InputError(f"method.samples should be at least method.votes, {options.votes}.")
        self.arms = [OURS, PLAIN, *["other_mode", "temperature", "entropy"] * options.baselines]
        self.arms += [COOLED] * (options.baselines and config.protocol > 1)
        self.arms += [ANTI] * options.anti_votes
        for arm in self.arms:
            self._rewards(arm)  # checks their settings
        if not options.baselines:
            unused = ("method.baseline_entropy", "method.baseline_temperature")
            self.note_unused("method.baselines is false", *unused)
        self.note_unused("there is no data.samples_file", "data.columns")
        if self.is_planted:
            self.note_unused("the task is planted", "method.instruction")
            return
        self.note_unused("the task is not planted", "data.decoys")
        read = partial(read_problems, **keys.model_dump(include=shared.READING))
        self.train, self.test = self.train_and_test(read, lambda problem: problem.question)
        if config.protocol == 1:  # its checkpoints know their rows by these spellings
            self.train = [Problem(question, Answer(answer)) for question, answer in self.train]
        policy, longest = self.pretrained(), self._instruction(options.anti_votes)
        policy.require_room(rows_of(policy, self.train + self.test, longest), options.max_tokens)
        if options.rounds:
            again = [Problem(asked_again(each.question, "", FEEDBACK), "") for each in self.test]
            policy.require_room(rows_of(policy, again, longest), 2 * options.max_tokens)

    def run(self, work: Work) -> Outcome:
        options, found = self.options, self.each(work, "The start", self._start, [START])
        found |= self.each(work, "Training", self._arm, self.arms, self._told)
        work.write("answers.csv", report.answers_csv(found, self.seeds))
        source = "A planted misconception" if self.is_planted else self.config.model.source
        trained = min(len(self._task(self.seeds[0]).train), options.steps * options.prompts)
        opening = f"{source}: {counted(options.steps, 'step')} on {counted(trained, 'problem')}"
        return report.outcome(opening, found, options, self.notes)

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        asks = bool(config.method.anti_votes)
        arm = folder_of(folder, ANTI if asks else OURS, config.seed)
        grid, questions, policy = cls.load_for_predict(config, file, arm)
        options = cls.on_a_file | config.method.model_dump(exclude_none=True)
        instruction = instruction_for(options["instruction"], asks)
        rows = rows_of(policy, [Problem(text, "") for text in questions], instruction)
        drawn = policy.sample(
            rows,
            options["votes"],
            max_tokens=options["max_tokens"],
            seed=config.seed,
            progress=True,
        )
        ballots = [unified_ballots(*ballots_of(own)) for own in drawn]
        winners = [next(iter(leaders(*own, asks * options["anti_weight"])), "") for own in ballots]
        details = {"votes": [own.count(winner) for (own, _), winner in zip(ballots, winners)]}
        return Predictions(list(grid.rows), np.array(winners), details=details)

    def _told(self, arm: str, _: int, part: dict[str, Any]) -> str:
        vote = report.figures_of([part], self.options.votes)["majority"].mean()
        return f"{report.TITLES[arm]}, maj@{self.options.votes} {vote:.3f}"

    def _task(self, seed: int) -> Any:
        is_shared = self.config.data.decoys == "shared"
        return PlantedMisconception(seed, is_shared) if self.is_planted else self

    def _instruction(self, anti_votes: bool) -> str:
        if self.is_planted:
            return REQUEST * anti_votes
        return instruction_for(self.options.instruction, anti_votes)

    def _mode(self, arm: str) -> Mode:
        is_vote = self.options.mode == "vote"
        votes = {OURS: is_vote, ANTI: is_vote, COOLED: is_vote, "other_mode": not is_vote}
        return "vote" if votes.get(arm) else "collision"

    def _temperature(self, arm: str) -> float:
        return self.options.baseline_temperature if arm in ("temperature", COOLED) else 1

    def _rewards(self, arm: str) -> list[Reward]:
        alpha, size = self.options.alpha, self.options.group_size
        alpha *= arm not in (PLAIN, "temperature", "entropy")
        diverse = DiverseFailureReward(alpha=alpha, mode=self._mode(arm), group_size=size)
        return [diverse, AntiVoteReward(group_size=size)] if arm == ANTI else [diverse]

    def _start(self, arm: str, seed: int, folder: Path) -> dict[str, Any]:
        if not self.is_planted:
            return self._tested(self.load(self.config.model.source), arm, seed)
        save_model(policy := self._task(seed).start(), folder)
        return self._tested(policy, arm, seed)

    def _arm(self, arm: str, seed: int, folder: Path) -> dict[str, Any]:
        policy = self.load_start(folder, seed)
        rows = rows_of(policy, self._task(seed).train, self._instruction(arm == ANTI))
        settings = self.settings(GroupSettings, seed, temperature=self._temperature(arm))
        bonus = {"entropy_coef": self.options.baseline_entropy} if arm == "entropy" else {}
        options = options_for(self._mode(arm), self.trl | bonus)
        trained = grpo(policy, rows, self._rewards(arm), folder, settings, options)
        return self._tested(trained.policy, arm, seed) | {"history": trained.history}

    def _tested(self, policy: Policy, arm: str, seed: int) -> dict[str, Any]:
        test, options = self._task(seed).test, self.options
        rows = rows_of(policy, test, self._instruction(arm == ANTI))
        temperature = self._temperature(arm)
        drawn = policy.sample(
            rows, options.samples, temperature=temperature, **self.sampling(seed, "test")
        )
        ballots = [unified_ballots(*ballots_of(own), p.answer) for own, p in zip(drawn, test)]
        answers, against = map(list, zip(*ballots))
        counts = (Counter(zip((s.text for s in own), read)) for own, read in zip(drawn, answers))
        part = {
            "questions": [text_of(each.question) for each in test],
            "gold": [str(each.answer) for each in test],
            "answers": answers,
            "texts": [[(*pair, count) for pair, count in own.most_common()] for own in counts],
            "tokens": sum(len(sample.tokens) for own in drawn for sample in own),
        }
        if arm == ANTI:
            return part | {"against": against}
        is_refined = options.rounds and arm in (OURS, PLAIN, START)
        return part | (self._refined(policy, test, seed) if is_refined else {})

    def _refined(self, policy: Policy, test: list[Problem], seed: int) -> dict[str, Any]:
        """Score iterative refinement. The planted model cannot read feedback, and only retries."""
        rounds, chains = iter(range(self.options.rounds + 1)), max(1, self.options.samples // 4)

        def generate(prompts: list[Prompt]) -> list[str]:
            rows = [{"prompt": policy.prompt(prompt)} for prompt in prompts]
            drawn = policy.sample(rows, **self.sampling(seed, f"refinement {next(rounds)}"))
            return [sample.text * sample.ended for (sample,) in drawn]

        asked = [instructed(each.question, self._instruction(False)) for each in test] * chains
        feedback = None if self.is_planted else FEEDBACK
        found = refine_all(generate, asked, self.options.rounds, extract_answer, feedback)
        hits = [same_answer(own.answer, each.answer) for own, each in zip(found, test * chains)]
        return {
            "refined": np.reshape(hits, (chains, -1)).mean(0),
            "attempts": float(np.mean([len(own.attempts) for own in found])),
        }
