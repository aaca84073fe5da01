"""A window of steps in many copies of an environment, and the returns that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from centralized.rpo.environments import Environment
from centralized.rpo.networks import Actor


@dataclass(frozen=True)
class Window:
    """[steps, copies, ...]. It keeps the graph, unless it was made without gradients."""

    observations: Tensor
    draws: list[Tensor]  # u, by step: the nodes through which the later steps depend on it
    rewards: Tensor
    after: Tensor  # what was observed after the step, before any reset
    terminated: Tensor
    cut: Tensor  # the episode or the window ends here
    state: Tensor  # where the next window starts, without a graph
    ages: Tensor

    def objective(self, values: Tensor, gamma: float) -> Tensor:
        """J, the discounted rewards and, at each cut that is no termination, the value `after`."""
        discount, total = torch.ones_like(self.rewards[0]), self.rewards.new_zeros(())
        gains = self.rewards + gamma * torch.where(self.cut & ~self.terminated, values, 0)
        for gain, cut in zip(gains, self.cut):
            total = total + discount @ gain
            discount = torch.where(cut, 1, gamma * discount)
        return total / self.rewards.numel()

    @torch.no_grad()
    def lambda_returns(self, values: Tensor, gamma: float, mix: float) -> Tensor:
        values, returns = torch.where(self.terminated, 0, values), [values[-1]]
        for step in reversed(range(len(values))):
            onward = torch.where(self.cut[step], values[step], values[step].lerp(returns[-1], mix))
            returns.append(self.rewards[step] + gamma * onward)
        return torch.stack(returns[:0:-1])


def roll(env: Environment, actor: Actor, state: Tensor, ages: Tensor, horizon: int) -> Window:
    steps, draws, observation = [], [], env.observe(state)
    for _ in range(horizon):
        draws.append(actor(observation).rsample())
        state, reward, terminated = env.step(state, draws[-1].tanh())
        after, ended = env.observe(state), terminated | (ages + 1 >= env.episode_length)
        steps.append((observation, reward, after, terminated, ended))
        observation, ages = after, torch.where(ended, 0, ages + 1)
        if ended.any():
            state = state.index_put((ended,), env.reset(int(ended.sum())).to(state))
            observation = env.observe(state)
    observations, rewards, later, terminations, cut = map(torch.stack, zip(*steps))
    cut[-1] = True
    return Window(observations, draws, rewards, later, terminations, cut, state.detach(), ages)


@torch.no_grad()
def episode_returns(env: Environment, act: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
    total, alive = 0, torch.ones(len(state), dtype=torch.bool, device=state.device)
    for _ in range(env.episode_length):
        state, reward, terminated = env.step(state, act(env.observe(state)))
        total, alive = total + torch.where(alive, reward, 0), alive & ~terminated  # type: ignore[assignment]
    return torch.as_tensor(total)
