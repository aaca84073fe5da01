"""Model-free PPO (Schulman et al., 2017), on RPO's networks, windows and critic."""

import torch

from centralized.rpo.actor_critic import ActorCritic
from centralized.rpo.surrogate import divergence

_EPOCHS, _MINIBATCHES, _CLIP = 10, 4, 0.2


class PPO(ActorCritic):
    def _iterate(self) -> dict[str, float]:
        with torch.no_grad():
            window, settings = self._roll(), self.settings
            values = self._values(window.after)
            returns = window.lambda_returns(values, settings.gamma, settings.lam).flatten()
            x, draws = window.observations.flatten(0, 1), torch.cat(window.draws)
            advantages, old = returns - self._values(x), self.actor(x)
            advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
            densities = old.log_prob(draws).sum(-1)
        for _ in range(_EPOCHS):
            for rows in torch.randperm(len(x)).chunk(_MINIBATCHES):
                ratio = (self.actor(x[rows]).log_prob(draws[rows]).sum(-1) - densities[rows]).exp()
                gains = torch.stack([ratio, ratio.clamp(1 - _CLIP, 1 + _CLIP)]) * advantages[rows]
                self._descend(self.actor, -gains.amin(0).mean())
        critic_loss = self._fit_critic(x, returns)
        with torch.no_grad():
            return {"kl": float(divergence(old, self.actor(x))), "critic_loss": critic_loss}
