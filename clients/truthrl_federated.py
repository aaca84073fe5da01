"""GRPO on a client's own questions, with TruthRL's ternary reward or any reward of TRL's.

    loss = -mean over the samples y of  A(y) log p(y) / |y|,   A = (r - the group's mean) / its sd

Each group is sampled from the weights that it updates, so GRPO's ratio is 1 and nothing is clipped.
"""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from centralized.training.completions import Reward
from fedlab import methods
from fedlab.config.schema import Count
from fedlab.methods import (
    Batch,
    Broadcast,
    Client,
    Cohort,
    Gradients,
    InputError,
    Model,
    NonNegative,
    Objective,
    Positive,
    Setup,
    Tensors,
    Update,
)
from fedlab.support.errors import RunError
from fedlab.tasks.language import Instructions, answers_in, counted_tokens

__all__ = ["GRPOClient"]

_LEAST_DEVIATION = 1e-4  # as in TRL


class GRPOClient(Client):
    alternates = False

    class Options(methods.Options):
        reward: Literal["ternary", "diverse_failure"] = "ternary"
        group_size: Annotated[Count, Field(ge=2)] = 8
        cost: Positive = 1  # of a wrong answer, under the ternary reward
        alpha: NonNegative = 1  # of diverse failure

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if not isinstance(setup.task, Instructions):
            raise InputError(
                "GRPO needs questions and answers, in data.prompt and data.completion."
            )
        self.refuse_own_training(but_for_batches=True)
        self.refuse_own_loop()
        self._task, self._reward = setup.task, self.reward()

    def reward(self) -> Reward:
        """Return a reward function of TRL's. Override this to train on your own."""
        if self.options.reward == "ternary":
            from centralized.truthrl.reward import TernaryReward

            return TernaryReward(wrong=-self.options.cost)
        from centralized.diverse_failure import DiverseFailureReward

        return DiverseFailureReward(alpha=self.options.alpha, group_size=self.options.group_size)

    def idle_keys(self) -> dict[str, str]:
        other = "alpha" if self.options.reward == "ternary" else "cost"
        return super().idle_keys() | {f"method.{other}": "it is for the other reward"}

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        model = cohort.copies(received.shared)
        return Update(self.fit(cohort, model, self._gradients), model.weights)

    def _gradients(self, model: Model, batch: Batch) -> tuple[Tensor, Gradients]:
        """The loss that is reported is minus the mean reward, since GRPO's own is always 0."""
        x, rewards = self._sampled(model, batch)
        count, advantages = len(x), advantages_of(rewards, self._reward).to(x)
        shares, counts = x.new_full((1, count), 1 / count), batch.counts.new_full((1,), count)
        sampled = replace(
            batch, x=x[None], y=advantages[None], shares=shares, counts=counts, sizes=None
        )
        return -rewards.nanmean().nan_to_num().to(x)[None], self._objective(model, sampled)[1]

    @cached_property
    def _objective(self) -> Objective:
        def loss(model: Model, batch: Batch) -> Tensor:
            return -batch.mean(batch.y * model(batch.x)[..., 0] / counted_tokens(batch.x))

        return Objective(loss, weight_of=lambda batch: batch.counts)

    @torch.no_grad()
    def _sampled(self, model: Model, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return a row for each sampled answer, and the rewards as [questions, group]."""
        size, tokenizer = self.options.group_size, self._task.tokenizer
        asked = batch.x[:, batch.mask[0]].repeat_interleave(size, 1)
        tokens = self._task.sampled(model, asked, batch.rng.child("answers").seed())
        given = [row[1 : 1 + row[0]] for row in asked[0].long().tolist()]
        prompts, replies, right = (
            list(map(tokenizer.text_of, each)) for each in (given, tokens, answers_in(asked[0]))
        )
        paid = self._reward(
            prompts=prompts,
            completions=replies,
            completion_ids=tokens,
            answer=right,
            answers=[[each] for each in right],
            ended=list(map(tokenizer.has_ended, tokens)),
        )
        rewards = torch.tensor([torch.nan if r is None else r for r in paid], dtype=torch.float64)
        if len(rewards) != len(tokens) or rewards.isinf().any():
            raise RunError("The reward should give a finite number, or None, for each completion")
        return torch.from_numpy(tokenizer.rows(given, tokens)).to(asked), rewards.view(-1, size)


def advantages_of(rewards: Tensor, reward: Reward) -> Tensor:
    """Return them flat. A sample whose reward is NaN counts in no mean, and has no advantage."""
    centred = rewards - rewards.nanmean(1, keepdim=True)
    if getattr(reward, "is_advantage", False):
        centred = rewards
    elif getattr(reward, "scale_rewards", "group") == "group":
        freedom = (~rewards.isnan()).sum(1, keepdim=True) - 1
        deviations = (centred.square().nansum(1, keepdim=True) / freedom).sqrt()
        centred = centred / (deviations + _LEAST_DEVIATION)
    return centred.nan_to_num().flatten()
