"""What an agent is apart from its update: networks, copies of the environment, and a record."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from centralized.arguments import require
from centralized.rpo.environments import Environment
from centralized.rpo.networks import Actor, dense
from centralized.rpo.rollouts import Window, episode_returns, roll
from centralized.rpo.trial import first_observations
from fedlab.config.schema import Count, Device, Positive, Section, Seed, Share
from fedlab.core import global_rng, saving
from fedlab.core.devices import check_device
from fedlab.core.randomness import Stream
from fedlab.support.errors import InputError, RunError

_KIND = "policy"


class Settings(Section):
    horizon: Count = 32
    n_envs: Count = 32
    learning_rate: Positive = 2e-3
    critic_learning_rate: Positive = 5e-3
    critic_epochs: Count = 16
    gamma: Share = 0.97
    lam: Share = 0.95
    max_grad_norm: Positive = 0.5
    reward_scale: Positive | None = None  # by default, the first window's rewards get the size 1
    hidden: tuple[Count, ...] = (64, 64)


class ActorCritic(ABC):
    def __init__(self, env: Environment, settings: Settings, seed: int, device: str) -> None:
        require(Seed, seed=seed)
        require(Device, device=device)
        check_device(device)
        self.env, self.settings, self.seed, self.device = env, settings, int(seed), device
        self.num_timesteps = 0
        self.history: list[dict[str, float]] = []
        self._reward_scale = settings.reward_scale
        with self._seeded("start"):
            like = first_observations(env, device)
            self.actor = Actor(like.shape[1], settings.hidden, env.action_size).to(like)
            self.critic = dense(like.shape[1], settings.hidden, 1).to(like)
            self._state = env.reset(settings.n_envs).to(device).detach()
        # Episodes end in turn, or every window would hold one stage of them only.
        self._ages = (
            torch.arange(settings.n_envs, device=device) * env.episode_length // settings.n_envs
        )
        rates = {self.actor: settings.learning_rate, self.critic: settings.critic_learning_rate}
        self._optimizers = {
            m: torch.optim.Adam(m.parameters(), lr, (0.7, 0.95)) for m, lr in rates.items()
        }

    def learn(self, total_steps: int, callback: Callable[[Self], object] | None = None) -> Self:
        """Train for `total_steps` more steps, in whole windows, calling `callback` after each."""
        require(Count, total_steps=total_steps)
        end = self.num_timesteps + total_steps
        while self.num_timesteps < end:
            with self._seeded("window", self.num_timesteps), torch.enable_grad():
                record = self._iterate()
            self.num_timesteps += self.settings.horizon * self.settings.n_envs
            self.history.append({"steps": self.num_timesteps} | record)
            if callback:
                callback(self)
        return self

    @torch.no_grad()
    def predict(self, observation: ArrayLike | Tensor, deterministic: bool = True) -> Any:
        """Return actions in [-1, 1] for one observation or many.

        The result is a tensor if the observation is one, and otherwise an array.
        """
        like, width = self.actor.log_sigma, next(self.critic.parameters()).shape[1]
        x = observation
        if not isinstance(x, Tensor):
            x = torch.tensor(np.asarray(x))
        if x.shape[-1:] != (width,) or not x.isfinite().all():
            raise InputError(
                f"An observation is {width} finite numbers, as env.observe gives them."
            )
        policy = self.actor(x.to(like))
        actions = (policy.loc if deterministic else policy.sample()).tanh()
        return actions if isinstance(observation, Tensor) else actions.numpy(force=True)

    def evaluate(self, episodes: int = 128, seed: int = 0) -> NDArray[np.float64]:
        """Return each episode's return, acting deterministically. A seed fixes the starts."""
        require(Count, episodes=episodes)
        with global_rng.seeded(Stream.of(seed).child("evaluation").seed()):
            starts = self.env.reset(episodes).to(self.device)
            returns = episode_returns(self.env, lambda x: self.actor.mean(x).tanh(), starts)
        if broken := int((~returns.isfinite()).sum()):
            raise RunError(
                f"The environment gave NaN or infinity in {broken} of {episodes} episodes. Keep "
                "its states bounded, or terminate before they overflow."
            )
        return returns.cpu().double().numpy(force=True)

    def save(self, path: saving.File) -> None:
        """Write one safetensors file, from which `learn` resumes exactly."""
        saving.save(path, _KIND, self._content())

    def _content(self) -> dict[str, Any]:
        return {
            "settings": self.settings.model_dump() | {"seed": self.seed},
            "progress": (self.num_timesteps, self.history, self._reward_scale),
            "copies": (self._state, self._ages),
            "networks": [(m.state_dict(), o.state_dict()) for m, o in self._optimizers.items()],
        }

    @classmethod
    def load(cls, path: saving.File, env: Environment, device: str = "cpu") -> Self:
        """Restore a saved agent. The environment is code, so it is passed and not stored."""
        content = saving.load(path, _KIND)
        agent = cls(env, **content["settings"], device=device)
        try:
            for (module, optimizer), saved in zip(agent._optimizers.items(), content["networks"]):
                module.load_state_dict(saved[0])
                optimizer.load_state_dict(saved[1])
            agent._state.copy_(content["copies"][0].view_as(agent._state))
        except RuntimeError:
            raise InputError(f"{path} is for other observations, actions or states.") from None
        agent._ages.copy_(content["copies"][1])
        agent.num_timesteps, agent.history, agent._reward_scale = content["progress"]
        return agent

    @abstractmethod
    def _iterate(self) -> dict[str, float]: ...

    def _roll(self) -> Window:
        window = roll(self.env, self.actor, self._state, self._ages, self.settings.horizon)
        self._require_finite("rewards or states", window.rewards, window.after)
        self._state, self._ages = window.state, window.ages
        if self._reward_scale is None and (
            size := float(window.rewards.detach().square().mean().sqrt())
        ):
            self._reward_scale = 1 / size
        return replace(window, rewards=window.rewards * (self._reward_scale or 1))

    def _values(self, observations: Tensor) -> Tensor:
        return self.critic(observations)[..., 0]

    def _fit_critic(self, observations: Tensor, returns: Tensor) -> float:
        for _ in range(self.settings.critic_epochs):
            self._descend(
                self.critic, loss := (self._values(observations) - returns).square().mean()
            )
        return float(loss.detach())

    def _descend(self, network: nn.Module, loss: Tensor) -> None:
        optimizer = self._optimizers[network]
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(network.parameters(), self.settings.max_grad_norm)
        self._require_finite("gradients", norm)
        optimizer.step()

    def _require_finite(self, what: str, *values: Tensor) -> None:
        if not all(each.isfinite().all() for each in values):
            raise RunError(
                f"After {self.num_timesteps:,} steps the {what} are not finite. Shorten the "
                "horizon, lower the learning rate, or bound the dynamics."
            )

    def _seeded(self, *purpose: str | int) -> AbstractContextManager[None]:
        return global_rng.seeded(Stream.of(self.seed).child(*purpose).seed())
