"""RPO's iteration: roll, pass back once, and reuse the window for several epochs."""

from typing import Any

import torch

from centralized.arguments import checked, defaults_of
from centralized.rpo.actor_critic import ActorCritic, Settings
from centralized.rpo.environments import Environment
from centralized.rpo.surrogate import action_gradients, divergence, rpo_loss
from fedlab.config.schema import Count, NonNegative

_LOSS = defaults_of(rpo_loss)


class RPOSettings(Settings):
    n_epochs: Count = 5
    clip_low: NonNegative = _LOSS.clip_low
    clip_high: NonNegative = _LOSS.clip_high
    kl_coef: NonNegative = _LOSS.kl_coef
    ent_coef: NonNegative = _LOSS.ent_coef
    importance: bool = _LOSS.importance


class RPO(ActorCritic):
    """Learns a policy in a differentiable `Environment`. The settings, with their defaults:

    horizon=32, n_envs=32 : the steps of a window, and the copies that take them.
    n_epochs=5 : updates from each window. At 1 nothing is reused, as in short-horizon actor-critic.
    clip_low=0.8, clip_high=1.0, kl_coef=0.25, ent_coef=0, importance=True : see `rpo_loss`.
    learning_rate=2e-3, critic_learning_rate=5e-3, critic_epochs=16, max_grad_norm=0.5
    gamma=0.97, lam=0.95, hidden=(64, 64)
    reward_scale=None : by default the first window's rewards get a root mean square of 1.

    `history` has each window's `steps`, `reward`, `kl` (old to new policy) and `critic_loss`.
    """

    settings: RPOSettings

    def __init__(
        self, env: Environment, *, seed: int = 0, device: str = "cpu", **settings: Any
    ) -> None:
        super().__init__(env, checked(RPOSettings, settings), seed, device)

    def _iterate(self) -> dict[str, float]:
        settings, window = self.settings, self._roll()
        values = self._values(window.after)
        gradients = action_gradients(window.objective(values, settings.gamma), window.draws)
        self._require_finite("simulator's gradients", gradients)
        observations, draws = window.observations.detach(), torch.stack(window.draws).detach()
        with torch.no_grad():
            old = self.actor(observations)

        options = settings.model_dump(include=set(vars(_LOSS)))
        for _ in range(settings.n_epochs):
            self._descend(
                self.actor, rpo_loss(self.actor(observations), old, draws, gradients, **options)
            )
        returns = window.lambda_returns(values, settings.gamma, settings.lam)
        critic_loss = self._fit_critic(observations, returns)
        with torch.no_grad():
            moved = float(divergence(old, self.actor(observations)))
            reward = float(window.rewards.mean()) / (self._reward_scale or 1)
        return {"reward": reward, "kl": moved, "critic_loss": critic_loss}
