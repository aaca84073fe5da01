"""DisPPO beside scalar PPO, GRPO and DAPO, on a planted task or the user's maths or SQL."""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from centralized.arguments import defaults_of
from centralized.disppo import Critic, DisPPOConfig, DisPPOTrainer, MathReward, SQLExecutionReward
from centralized.disppo.config import Algorithm
from centralized.disppo.evaluation import evaluation_of
from centralized.disppo.problems import Problem, asked_in, read_problems
from centralized.disppo.trainer import CRITIC
from centralized.training import Policy, trainers
from centralized.training.completions import Reward
from centralized.training.settings import Settings
from centralized.training.weights import save_model
from experiments.recipes.disppo import groups, planted, report
from experiments.recipes.post_training import recipe as shared
from experiments.recipes.post_training.recipe import START, folder_of
from experiments.recipes.samples import ReportKeys, may_show_samples
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count, NonNegative, Positive, Whole
from fedlab.jobs.recipes.recipe import Outcome
from fedlab.jobs.recipes.work import Work
from fedlab.runs.result import Predictions
from fedlab.support.errors import InputError

_CRITICS, _GROUPS = {"disppo": "quantile", "ppo": "scalar"}, ("grpo", "dapo")
_LIMITS = ("max_steps", "max_bytes", "max_seconds")
_OF_SQL = [f"data.{key}" for key in ("show_schema", *_LIMITS)]


class Options(shared.GroupOptions, Algorithm):
    critic_learning_rate: Positive | None = None
    critic_warmup: Whole | None = None
    epochs: Count | None = None
    beta: NonNegative = DisPPOConfig().beta
    instruction: str | None = None
    warm_start: Whole = 0  # steps that imitate the file's own solutions
    warm_learning_rate: Positive = 1e-4


class DataKeys(shared.DataKeys):
    db: OwnFile = None
    show_schema: bool = defaults_of(read_problems).show_schema
    max_steps: Count | None = None
    max_bytes: Count | None = None
    max_seconds: Positive | None = None


class Comparison(shared.TrainingRecipe):
    writes = (*shared.TrainingRecipe.writes, "answers.csv")
    least_group = 1
    planted: ClassVar = shared.PLANTED | {"samples": 16, **planted.SETTINGS}
    on_a_file: ClassVar = shared.ON_A_FILE | {
        "prompts": 16,
        "group_size": 4,
        "batch_size": 8,
        "max_tokens": 256,
        "samples": 8,
    }

    class Keys(shared.TrainingKeys):
        method: Options
        data: DataKeys
        report: ReportKeys

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        options, settings = self.options, self._settings(config.seed)
        if settings.steps <= settings.critic_warmup:
            raise InputError(
                f"method.steps should exceed method.critic_warmup, {settings.critic_warmup}, in "
                "which only the critic learns."
            )
        if options.baselines:
            groups.require_groups(settings)
        else:
            self.note_unused("it is for GRPO and DAPO", "method.vllm")
        self.reward: Reward = planted.is_reversed
        if self.is_planted:
            keys = [f"method.{key}" for key in ("instruction", "warm_start", "warm_learning_rate")]
            self.note_unused("the task is planted", "data.db", *_OF_SQL, *keys)
        else:
            self._read()

    def run(self, work: Work) -> Outcome:
        options = self.options
        found = self.each(work, "The start", self._start, [START])
        found |= self.each(work, "Training", self._arm, [*_CRITICS, *_GROUPS * options.baselines])
        laws = self._laws(work) if self.is_planted else {}
        tests = [self._problems(seed)[1] for seed in self.seeds]
        work.write("answers.csv", report.answers_csv(found, tests, self.seeds))
        source = "Reversing four digits" if self.is_planted else self.config.model.source
        settings, offered = self._settings(self.seeds[0]), len(self._problems(self.seeds[0])[0])
        opening = (
            f"{source}: {settings.steps} steps of "
            f"{settings.sequences} samples on {min(offered, settings.steps * settings.prompts):,} "
            "problems"
        )
        return report.outcome(
            opening, found, laws, tests[0], settings, self.notes, may_show_samples(self.config)
        )

    @classmethod
    def predict(cls, config: Any, folder: Path, file: Path) -> Predictions:
        arm, options = folder_of(folder, "disppo", config.seed), config.method
        grid, questions, policy = cls.load_for_predict(config, file, arm)
        asked = asked_in(
            grid, questions, _reward(config), options.instruction, config.data.show_schema
        )
        rows = [{"prompt": policy.prompt(question)} for question in asked]
        most = options.max_tokens or cls.on_a_file["max_tokens"]
        found = [own[0] for own in policy.sample(rows, max_tokens=most, temperature=0)]
        critic = Critic.load(arm / CRITIC, policy)
        details: dict[str, list[Any]] = {
            "expected_reward": [
                critic.return_quantiles(row["prompt"], each.tokens[:-1])[-1].mean().item()
                for row, each in zip(rows, found)
            ],
            "cut": [not each.ended for each in found],
        }
        return Predictions(list(grid.rows), np.array([s.text for s in found]), details=details)

    def _read(self) -> None:
        keys, options = self.config.data, self.options
        if not keys.db:
            self.note_unused("without data.db the problems are of maths", *_OF_SQL)
        if not options.warm_start:
            self.note_unused("method.warm_start is 0", "method.warm_learning_rate")
        self.reward = _reward(self.config)
        read = partial(
            read_problems,
            reward=self.reward,
            instruction=options.instruction,
            show_schema=keys.show_schema,
            **keys.model_dump(include=shared.READING),
        )
        self.train, self.test = self.train_and_test(read, lambda problem: problem.question)
        policy = self.pretrained()
        policy.require_room([p.row(policy) for p in (*self.train, *self.test)], options.max_tokens)

    def _problems(self, seed: int) -> tuple[list[Problem], list[Problem]]:
        return planted.reversals(seed) if self.is_planted else (self.train, self.test)

    def _settings(self, seed: int, **changes: Any) -> DisPPOConfig:
        size = self.sampling(seed, "training")["batch_size"]
        return self.settings(DisPPOConfig, seed, sampling_batch_size=size, **changes)

    def _start(self, _: str, seed: int, folder: Path) -> dict[str, Any]:
        options, train = self.options, self._problems(seed)[0]
        if self.is_planted:
            save_model(policy := planted.sloppy_start(train, seed), folder)
        else:
            policy = self.load(self.config.model.source)
            if options.warm_start:
                # Another seed, or the arms would begin with the very problems that were imitated.
                own = {"steps": options.warm_start, "learning_rate": options.warm_learning_rate}
                settings = self.settings(Settings, self.sampling(seed, "warm")["seed"], **own)
                examples = [each.row(policy) | {"completion": each.solution} for each in train]
                trainers.imitate(policy, examples, folder, settings)
        return self._tested(policy, seed)

    def _arm(self, arm: str, seed: int, folder: Path) -> dict[str, Any]:
        policy = self.load_start(folder, seed, self.options.warm_start > 0)
        train, test = self._problems(seed)
        rows = [problem.row(policy) for problem in train]
        if arm in _GROUPS:
            settings = self._settings(seed)
            trained = groups.train_in_groups(
                arm, policy, rows, self.reward, folder, settings, self.trl
            )
            return self._tested(trained.policy, seed) | {"history": trained.history}
        settings = self._settings(seed, critic=_CRITICS[arm])
        trainer = DisPPOTrainer(policy, None, self.reward, rows, settings)
        history = trainer.train(folder).history
        part = self._tested(policy, seed)
        traces = report.traces(trainer, test, part["sampled"]) if arm == "disppo" else {}
        return part | {"history": history, "traces": traces}

    def _laws(self, work: Work) -> dict[str, list[Any]]:
        """Return, by arm and seed, what each critic predicts for a return with two peaks."""
        own = self.options.model_dump(include={"quantiles", "kappa", "target", "lam"})
        jobs = {
            (arm, seed): partial(planted.learn_laws, seed, critic=critic, **own)
            for arm, critic in _CRITICS.items()
            for seed in self.seeds
        }
        done = work.parts("Two peaks", jobs)
        return {arm: [done[arm, seed] for seed in self.seeds] for arm in _CRITICS}

    def _tested(self, policy: Policy, seed: int) -> dict[str, Any]:
        rows = [problem.row(policy) for problem in self._problems(seed)[1]]
        test: Any = partial(evaluation_of, policy, rows, self.reward, **self.sampling(seed, "test"))
        return {"sampled": vars(test(self.options.samples)), "greedy": vars(test(1, temperature=0))}


def _reward(config: Any) -> Reward:
    limits = config.data.model_dump(include=set(_LIMITS), exclude_none=True)
    return SQLExecutionReward(config.data.db, **limits) if config.data.db else MathReward()
