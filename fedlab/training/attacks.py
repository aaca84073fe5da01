"""FGSM and PGD in the L-infinity and L2 balls, on inputs [clients, samples, ...]."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedlab.config.schema import Config
from fedlab.core.randomness import Stream
from fedlab.stacking.model import Model
from fedlab.support.cancellation import stop_if_cancelled
from fedlab.support.errors import InputError
from fedlab.training.losses import wrong_log_odds

Ascent = Callable[[Tensor, Stream], Tensor]  # at a point, a direction in which the loss rises
_REACH = 2.5  # PGD's steps add up to this many radii, enough to cross the ball


@dataclass(frozen=True)
class Attack:
    eps: float
    norm: str
    steps: int
    step_size: float
    random_start: bool
    clip: tuple[float, float] | None
    warmup: int = 0  # rounds

    @classmethod
    def for_training(cls, config: Config) -> Attack:
        options = config.attack
        if options.eps is None:
            raise InputError(f"method={config.method.name} needs a radius in attack.eps.")
        assert not isinstance(options.eps, str)
        assert options.clip != "auto"
        if options.kind == "fgsm":
            size = options.step_size or options.eps
            return cls(options.eps, options.norm, 1, size, False, options.clip, options.warmup)
        size = options.step_size or _REACH * options.eps / options.steps
        return cls(
            options.eps, options.norm, options.steps, size, True, options.clip, options.warmup
        )

    @classmethod
    def for_scoring(cls, config: Config) -> Attack | None:
        """PGD with its own step count, or None if the run has no threat model."""
        options, clip = config.eval.attack, config.attack.clip
        assert clip != "auto"
        eps = config.attack.eps if options is None or options.eps is None else options.eps
        if options is None or eps is None:
            return None
        assert not isinstance(eps, str)
        norm = options.norm or config.attack.norm
        return cls(eps, norm, options.steps, _REACH * eps / options.steps, True, clip)

    def in_round(self, server_round: int) -> Attack:
        """Return the attack with a radius that grows evenly from 0, over `warmup` rounds."""
        if not 0 < server_round <= self.warmup:
            return self
        share = (server_round - 1) / self.warmup
        return replace(self, eps=share * self.eps, step_size=share * self.step_size)

    @staticmethod
    def idle_keys(config: Config) -> dict[str, str]:
        """Return the attack keys that change nothing for a client that trains against it."""
        return {"attack.steps": "FGSM takes one step"} if config.attack.kind == "fgsm" else {}

    def perturb(self, x: Tensor, ascent: Ascent, rng: Stream) -> Tensor:
        if not self.eps:
            return x
        project = self._projection(x)
        point = project(x + self._random_offset(x, rng.child("start"))) if self.random_start else x
        for step in range(self.steps):
            stop_if_cancelled()
            direction = ascent(point, rng.child(step))
            direction = direction.sign() if self.norm == "linf" else _unit(direction)
            point = project(torch.add(point, direction, alpha=self.step_size))
        return point

    def box(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest and highest value that each coordinate can reach."""
        low, high = x - self.eps, x + self.eps
        return (
            (low.clamp_(min=self.clip[0]), high.clamp_(max=self.clip[1]))
            if self.clip
            else (low, high)
        )

    def _projection(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        if self.norm == "linf":
            low, high = self.box(x)
            return lambda point: point.clamp_(low, high)

        def onto_ball(point: Tensor) -> Tensor:
            offset = point.sub_(x)
            point = offset.mul_(self.eps / _norms(offset).clamp(min=self.eps)).add_(x)
            return point.clamp_(*self.clip) if self.clip else point

        return onto_ball

    def _random_offset(self, x: Tensor, rng: Stream) -> Tensor:
        """Uniform in the ball."""
        if self.norm == "linf":
            return rng.uniform(x.shape[1:], x).mul_(2 * self.eps).sub_(self.eps)
        radii = rng.child("radius").uniform(_norms(x).shape[1:], x) ** (1 / math.prod(x.shape[2:]))
        return _unit(rng.normal(x.shape[1:], x)).mul_(self.eps * radii)


def white_box(model: Model, y: Tensor, see: Callable[[Tensor], object] | None = None) -> Ascent:
    """Ascent by backpropagation to the input. `see` is shown the logits at each point."""
    frozen = model.frozen()

    @torch.enable_grad()
    def ascent(point: Tensor, _: Stream) -> Tensor:
        point = point.detach().requires_grad_()
        logits = frozen(point)
        if see:
            see(logits.detach())
        return torch.autograd.grad(wrong_log_odds(logits, y).sum(), point)[0]

    return ascent


def _norms(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dim=tuple(range(2, values.ndim)), keepdim=True)


def _unit(values: Tensor) -> Tensor:
    return values / _norms(values).clamp(min=torch.finfo(values.dtype).tiny)
