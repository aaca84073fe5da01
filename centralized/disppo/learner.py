"""One step of PPO on scored samples. `_targets` and `_critic_loss` are all that the two critics
do not share.
"""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from centralized.disppo.config import DisPPOConfig
from centralized.disppo.critic import Critic
from centralized.disppo.episodes import Episodes
from centralized.disppo.losses import clipped_loss, quantile_huber_loss, squared_loss
from centralized.disppo.processes import Processes
from centralized.disppo.returns import gae, lambda_targets
from centralized.training import weights
from centralized.training.policy import Policy
from fedlab.core import global_rng, saving
from fedlab.core.randomness import Stream
from fedlab.support.errors import RunError

_KIND = "part of a checkpoint of DisPPO"
Means = dict[str, Tensor]  # over the tokens of one pass
# Also by a process that has no part in a minibatch.
_REPORTED = {"critic": ["critic_loss"], "policy": ["policy_loss", "clip_ratio", "entropy"]}


@dataclass(frozen=True)
class Experience:
    """What is fixed before a step's first update. Tensors begin with [sequences, tokens]."""

    episodes: Episodes
    mask: Tensor  # of the tokens that are learned from
    targets: Tensor
    advantages: Tensor
    log_probs: Tensor | None  # left out where the only update would compute the same

    def flat(self, tensor: Tensor, indices: list[int]) -> Tensor:
        return tensor[indices][self.mask[indices]]


class Learner:
    """Trains the policy in place, and a critic. With `lora`, both networks get an adapter."""

    def __init__(
        self, policy: Policy, config: DisPPOConfig, processes: Processes, chat: bool
    ) -> None:
        self.policy, self.config, self.processes = policy, config, processes
        self._share, model = processes.share(config.sequences), policy.model.eval()
        self._in_bfloat16 = weights.uses_bfloat16(policy)
        weights.prepare(policy, config.lora)
        self.critic = Critic(policy, config.quantiles if config.critic == "quantile" else 1, chat)
        needs_copy = config.beta and not config.lora
        # Not frozen: that would pick other kernels, whose rounding would pass for a divergence.
        self._reference = copy.deepcopy(model) if needs_copy else model
        self.adapters: list[Any] = []  # the policy's, and the critic's
        if config.lora:
            from peft import get_peft_model

            with global_rng.seeded(config.seed):
                for each in (model, self.critic.backbone):
                    self.adapters.append(
                        get_peft_model(each, weights.lora_config(config.lora, each)).eval()
                    )
        rates = {"policy": config.learning_rate, "critic": config.critic_learning_rate}
        self._trained = {"policy": _trained(model), "critic": _trained(self.critic)}
        self._optimizers = {
            name: torch.optim.AdamW(own, rates[name], weight_decay=0, fused=True)
            for name, own in self._trained.items()
        }

    def precision(self) -> AbstractContextManager[Any]:
        return torch.autocast("cuda", torch.bfloat16) if self._in_bfloat16 else nullcontext()

    def learn(self, step: int, episodes: Episodes, scores: Tensor) -> dict[str, float]:
        """Update on this process's samples, except those scored NaN. Steps count from 1."""
        experience, metrics = self.experience(step, episodes, scores)
        losses = {"critic": self._critic_loss}
        if step > self.config.critic_warmup:
            losses["policy"] = self._policy_loss
        updates = []
        for indices in self._minibatches(step, experience.mask.any(1).tolist()):
            (tokens,) = self.processes.total(experience.mask[indices].sum())
            if tokens:
                found: dict[str, float] = {}
                for name, loss in losses.items():
                    found |= self._update(name, loss, experience, indices, tokens)
                updates.append(found)
        names = updates[0] if updates else {}
        return metrics | {name: float(np.mean([each[name] for each in updates])) for name in names}

    @torch.no_grad()
    def experience(
        self, step: int, episodes: Episodes, scores: Tensor
    ) -> tuple[Experience, dict[str, float]]:
        config, real = self.config, episodes.mask(self.processes.device)
        mask, rewards = real & ~scores.isnan()[:, None], torch.zeros_like(real, dtype=torch.float32)
        rewards[torch.arange(len(real)), real.sum(1) - 1] = scores.nan_to_num().float()
        log_probs, series = None, {}
        if config.beta or (step > config.critic_warmup and config.epochs * config.minibatches > 1):
            log_probs = self._padded_outputs(partial(self._log_probs, self.policy.model), episodes)
            if config.beta:
                with self.adapters[0].disable_adapter() if self.adapters else nullcontext():
                    start = self._padded_outputs(
                        partial(self._log_probs, self._reference), episodes
                    )
                rewards -= config.beta * (log_probs - start)
                series["kl"] = (log_probs - start)[mask]
        outputs = self._padded_outputs(self.critic, episodes)
        values = outputs.mean(-1)
        advantages = gae(rewards, values, mask, gamma=config.gamma, lam=config.lam)
        advantages[mask] = self.processes.whitened(advantages[mask])
        series |= {
            "value": values[mask],
            # At lam = 1 the advantage is the return that came, minus the one that was predicted.
            "value_error": gae(rewards, values, mask, gamma=config.gamma, lam=1)[mask].square(),
            "return_std": (outputs - values[..., None]).square().mean(-1).sqrt()[mask],
        }
        targets = self._targets(step, rewards, outputs, mask)
        experience = Experience(episodes, mask, targets, advantages, log_probs)
        return experience, self.processes.means(series)

    def save(self, folder: Path) -> None:
        for name, own in self._trained.items():
            saving.save(folder / f"{name}.safetensors", _KIND, own)
            state = self._optimizers[name].state_dict()
            saving.save(folder / f"{name}-optimizer.safetensors", _KIND, state)

    @torch.no_grad()
    def load(self, folder: Path) -> None:
        for name, own in self._trained.items():
            saved = saving.load(folder / f"{name}.safetensors", _KIND)
            for parameter, value in zip(own, saved, strict=True):
                parameter.copy_(value)
            state = saving.load(folder / f"{name}-optimizer.safetensors", _KIND)
            self._optimizers[name].load_state_dict(state)

    def _targets(self, step: int, rewards: Tensor, outputs: Tensor, mask: Tensor) -> Tensor:
        config = self.config
        targets = partial(
            lambda_targets, rewards, outputs, mask, gamma=config.gamma, lam=config.lam
        )
        if config.critic == "scalar" or config.target == "average":
            return targets(target="average")  # of one value, that is the usual lambda-return
        # A stream for each sequence, so that its draws do not depend on the process that has it.
        streams = Stream.of(config.seed, step, np.array(self._share)).child("targets")
        return targets(draws=streams.uniform((mask.shape[1], 2, config.quantiles), outputs))

    def _critic_loss(self, experience: Experience, indices: list[int]) -> tuple[Tensor, Means]:
        with self.precision():
            outputs = self.critic(experience.episodes.part(indices))
        targets = experience.flat(experience.targets, indices)
        if self.config.critic == "scalar":
            loss = squared_loss(outputs, targets)
        else:
            loss = quantile_huber_loss(outputs, targets, self.config.kappa)
        return loss, {"critic_loss": loss}

    def _policy_loss(self, experience: Experience, indices: list[int]) -> tuple[Tensor, Means]:
        with self.precision():
            new = self._log_probs(self.policy.model, experience.episodes.part(indices))
        known = experience.log_probs
        old = new.detach() if known is None else experience.flat(known, indices)
        advantages = experience.flat(experience.advantages, indices)
        loss, clipped = clipped_loss(new, old, advantages, self.config.clip)
        return loss, {"policy_loss": loss, "clip_ratio": clipped, "entropy": -old.mean()}

    def _update(
        self,
        name: str,
        loss_of: Callable[[Experience, list[int]], tuple[Tensor, Means]],
        experience: Experience,
        indices: list[int],
        tokens: float,
    ) -> dict[str, float]:
        """Take one optimizer step, on the mean loss over the `tokens` of all processes."""
        sums: Any = Counter(dict.fromkeys(_REPORTED[name], 0))
        for part in self._passes(indices):
            share = int(experience.mask[part].sum()) / tokens
            loss, means = loss_of(experience, part)
            (share * loss).backward()
            sums.update({key: share * mean.item() for key, mean in means.items()})
        self.processes.sum_gradients(self._trained[name])
        norm = nn.utils.clip_grad_norm_(self._trained[name], self.config.max_grad_norm).item()
        found = dict(zip(sums, self.processes.total(*sums.values()))) | {f"{name}_grad_norm": norm}
        if not all(map(math.isfinite, found.values())):
            rate = "learning_rate" if name == "policy" else "critic_learning_rate"
            raise RunError(f"The {name} diverged. Lower {rate}.")
        self._optimizers[name].step()
        self._optimizers[name].zero_grad()
        return found

    def _minibatches(self, step: int, is_scored: list[bool]) -> Iterator[list[int]]:
        """Yield minibatches that separate neighbours, so that each process has a fair share."""
        count = self.config.minibatches
        rng = Stream.of(self.config.seed, step).child("deal").generator()
        hands = np.tile(np.arange(count), (math.ceil(self.config.sequences / count), 1))
        for _ in range(self.config.epochs):
            dealt = rng.permuted(hands, axis=1).ravel()[self._share]
            for minibatch in range(count):
                yield np.flatnonzero((dealt == minibatch) & is_scored).tolist()

    def _passes(self, indices: Sequence[int]) -> Iterator[list[int]]:
        size = self.config.batch_size
        return (list(indices[start : start + size]) for start in range(0, len(indices), size))

    def _log_probs(self, model: Any, episodes: Episodes) -> Tensor:
        return episodes.log_probs(model, self.config.temperature)

    def _padded_outputs(self, measure: Callable[[Episodes], Tensor], episodes: Episodes) -> Tensor:
        """Apply `measure` in batches. The result is [sequences, tokens, ...], 0 at the padding."""
        with self.precision():
            flat = torch.cat(
                [measure(episodes.part(p)) for p in self._passes(range(len(episodes)))]
            )
        real = episodes.mask(flat.device)
        return flat.new_zeros(*real.shape, *flat.shape[1:]).index_put_((real,), flat)


def _trained(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]
