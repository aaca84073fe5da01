"""The training loop: sample, score, learn, and keep the folder."""

import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from centralized.disppo.config import DisPPOConfig
from centralized.disppo.critic import Critic
from centralized.disppo.episodes import Episodes, prompt_tokens
from centralized.disppo.learner import Learner
from centralized.disppo.problems import read_problems, reward_for, rows_in
from centralized.disppo.processes import Processes
from centralized.disppo.scoring import scores_of
from centralized.language.loading import fingerprint
from centralized.language.rows import Data
from centralized.training import weights
from centralized.training.checkpoints import Checkpoints, described, digest
from centralized.training.completions import Reward, name_of_reward
from centralized.training.order import batches_of
from centralized.training.policy import Policy
from centralized.training.progress import Progress
from centralized.training.settings import Trained, warn_of_no_reward
from centralized.training.trainers import Folder
from fedlab.core import global_rng
from fedlab.core.randomness import Stream
from fedlab.models.chat import Prompt, Row
from fedlab.runs.history import History
from fedlab.support import extras
from fedlab.support.errors import InputError

CRITIC = "critic.safetensors"


class DisPPOTrainer:
    """Rewards and rows are as for TRL: a row has a `prompt`, which is messages or a text that is
    used as it is, and the columns that the rewards read. The rewards are added up.

    `model` is a name, a folder, a `Policy` or a loaded model, which is trained in place.
    `tokenizer` may be None if the model names its own.
    """

    _of_questions = False

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        reward_funcs: Reward | Sequence[Reward],
        dataset: Data,
        config: DisPPOConfig | None = None,
    ) -> None:
        self.config = config or DisPPOConfig()
        if not isinstance(self.config, DisPPOConfig):
            raise InputError(f"config should be a DisPPOConfig, not a {type(config).__name__}.")
        extras.require("accelerate", *["peft"] * bool(self.config.lora))
        self._rewards, self._rows = _named(reward_funcs), rows_in(dataset)
        self._chat = not isinstance(self._rows[0]["prompt"], str)
        for reward in self._rewards.values():
            getattr(reward, "check_rows", lambda _: None)(self._rows)
        self.policy = Policy.of(model) if tokenizer is None else Policy(model, tokenizer)
        _require_trainable(self.policy, self.config, self._chat)
        self.policy.require_room(self._rows, self.config.max_tokens)
        self.critic: Critic | None = None  # once it is trained

    def train(self, out: Folder) -> Trained:
        """Goes on from the checkpoint in `out`, if there is one, and changes no bit by that."""
        config, processes = self.config, Processes(self.policy)
        checkpoints = Checkpoints(out, self._origin())
        done, history = checkpoints.latest(config.steps)
        if config.steps <= config.critic_warmup:
            warnings.warn(
                f"All {config.steps} steps are within critic_warmup, so only the critic learns.",
                stacklevel=2,
            )
        learner = Learner(self.policy, config, processes, self._chat or self._of_questions)
        try:
            if done:
                learner.load(checkpoints.path(done))
            processes.wait()  # all have seen the folder as it was
            with torch.enable_grad():
                self._steps(learner, checkpoints, history)
        except BaseException:
            for adapter in learner.adapters:
                adapter.unload().requires_grad_()  # the model is as it was, and can resume
            raise
        self._save(learner, checkpoints.folder)
        return warn_of_no_reward(Trained(self.policy, history, checkpoints.folder / "model"))

    def return_quantiles(self, prompt: Prompt, completion: str | Sequence[int] = "") -> Tensor:
        """As `Critic.return_quantiles`."""
        if self.critic is None:
            raise InputError("There is no critic yet. Call train, or use Critic.load.")
        return self.critic.return_quantiles(prompt, completion)

    def _steps(
        self, learner: Learner, checkpoints: Checkpoints, history: list[dict[str, float]]
    ) -> None:
        config, processes, folder = self.config, learner.processes, checkpoints.folder
        batches = batches_of(len(self._rows), config.prompts, config.seed)
        share, progress = processes.share(config.sequences), Progress(folder.name, config.steps)
        folder.mkdir(parents=True, exist_ok=True)
        with History(folder, history) if processes.is_main else nullcontext() as file:
            for step, batch in islice(enumerate(batches, 1), len(history), config.steps):
                began = time.perf_counter()
                rows = [self._rows[batch[n // config.group_size]] for n in share]
                episodes, scores, metrics = self._roll_out(learner, step, rows)
                metrics |= learner.learn(step, episodes, scores)
                history.append({"round": step, "seconds": time.perf_counter() - began} | metrics)
                if file:
                    file.append(history[-1])
                    if step == config.steps or step % (config.save_every or config.steps) == 0:
                        learner.save(checkpoints.path(step))
                        checkpoints.seal(step, history)
                    progress.show(history[-1])

    def _roll_out(
        self, learner: Learner, step: int, rows: list[Row]
    ) -> tuple[Episodes, Tensor, dict[str, float]]:
        config, processes = self.config, learner.processes
        stream = Stream.of(config.seed, step).child(processes.index)
        with learner.precision():
            groups = self.policy.sample(
                rows,
                max_tokens=config.max_tokens,
                temperature=config.temperature,
                seed=stream.child("samples").seed(),
                batch_size=config.sampling_batch_size,
            )
        samples = [sample for (sample,) in groups]
        state = SimpleNamespace(global_step=step - 1, max_steps=config.steps)
        with global_rng.seeded(stream.child("rewards").seed()):
            each = [
                scores_of(f, rows, samples, trainer_state=state) for f in self._rewards.values()
            ]
        table = torch.from_numpy(np.stack(each))
        unscored = table.isnan().all(0)
        scores = table.nansum(0).masked_fill(unscored, torch.nan)
        series = {
            "reward": scores[~unscored],
            **{
                f"rewards/{name}/mean": own[~own.isnan()] for name, own in zip(self._rewards, table)
            },
            "unscored": unscored,
            "completions/mean_length": torch.tensor([len(each.tokens) for each in samples]),
            "completions/clipped_ratio": torch.tensor([not each.ended for each in samples]),
        }
        episodes = Episodes(prompt_tokens(self.policy, rows), [each.tokens for each in samples])
        return episodes, scores.to(processes.device), processes.means(series)

    def _origin(self) -> dict[str, Any]:
        return self.config.model_dump(exclude={"steps", "save_every"}) | {
            "trainer": "DisPPO",
            "model": fingerprint(self.policy.model),
            "data": digest(self._rows),
            "rewards": described(list(self._rewards.values())),
        }

    def _save(self, learner: Learner, folder: Path) -> None:
        if learner.adapters and learner.processes.is_main:
            weights.save_adapter(learner.adapters[0], folder)
        for adapter in learner.adapters:
            weights.merged(adapter)
        self.critic = learner.critic
        if learner.processes.is_main:
            self.critic.save(folder / CRITIC)
            weights.save_model(self.policy, folder)
        learner.processes.wait()


class _QuestionTrainer(DisPPOTrainer):
    """Its critic is asked plain questions, even if the model has no chat template."""

    _of_questions = True


def train(
    model: Any,
    data: Data,
    out: Folder,
    *,
    reward: Reward | None = None,
    db: str | os.PathLike[str] | None = None,
    instruction: str | None = None,
    show_schema: bool = True,
    **settings: Any,
) -> Trained:
    """On questions with an `answer`, or with `sql` for the database `db`, or with the columns that
    `reward` reads. `settings` are those of `DisPPOConfig`.
    """
    config, reward = DisPPOConfig(**settings), reward_for(reward, db)
    problems = read_problems(data, reward, instruction, show_schema)
    policy = Policy.of(model)
    rows = [problem.row(policy) for problem in problems]
    return _QuestionTrainer(policy, None, reward, rows, config).train(out)


def _named(given: Any) -> Mapping[str, Reward]:
    rewards = list(given) if isinstance(given, Iterable) and not callable(given) else [given]
    if not rewards or any(not callable(f) or isinstance(f, torch.nn.Module) for f in rewards):
        raise InputError(
            "reward_funcs should be a function, or a list of them. Wrap a reward model in one."
        )
    names = [name_of_reward(reward) for reward in rewards]
    return {
        name if names.count(name) == 1 else f"{name}-{place}": reward
        for place, (name, reward) in enumerate(zip(names, rewards), 1)
    }


def _require_trainable(policy: Policy, config: DisPPOConfig, chat: bool) -> None:
    model = policy.model
    if policy.vision:
        raise InputError("DisPPO trains models of text alone.")
    if hasattr(model, "peft_config") or getattr(model, "is_quantized", False):
        raise InputError(
            "The critic is a copy of a plain model, with no adapter and no quantisation. Merge an "
            "adapter first; the setting lora trains a new one."
        )
    if not config.lora and not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError("All weights of the model are frozen.")
    if chat and not policy.processor.chat_template:
        raise InputError("The model has no chat template, so a prompt should be a plain text.")
