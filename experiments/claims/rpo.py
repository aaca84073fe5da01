"""Claims about RPO's surrogate, and about what reuse costs and gains on the pendulum."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal

from centralized.rpo import RPO, Pendulum, action_gradients, rpo_loss
from centralized.rpo.surrogate import divergence
from experiments.claims.shared import seeds
from fedlab.config.schema import Count, Seed
from fedlab.core import global_rng
from fedlab.verify import Curves, Evidence, claim, main


class _Watched(Pendulum):
    """In float64, with short episodes. It counts its passes, and may cut the graph at each step."""

    episode_length = 20

    def __init__(self, detaches: bool = False) -> None:
        self.detaches, self.forward, self.backward = detaches, 0, 0

    def reset(self, n: int) -> Tensor:
        return super().reset(n).double()

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state, reward, terminated = super().step(state.detach() if self.detaches else state, action)
        self.forward += 1
        reward.register_hook(lambda _: setattr(self, "backward", self.backward + 1))
        return state, reward, terminated


def _flat(value: Tensor, agent: RPO) -> Tensor:
    found = torch.autograd.grad(value, list(agent.actor.parameters()), retain_graph=True)
    return torch.cat([each.flatten() for each in found])


def _gradients(seed: int, detaches: bool) -> tuple[Tensor, Tensor]:
    """Return the gradients of J through time, and of the first epoch's whole loss."""
    agent = RPO(_Watched(detaches), seed=seed, n_envs=8)
    with global_rng.seeded(seed):
        window = agent._roll()
    objective = window.objective(agent._values(window.after), agent.settings.gamma)
    through_time, gradients = _flat(objective, agent), action_gradients(objective, window.draws)
    policy, draws = agent.actor(window.observations.detach()), torch.stack(window.draws).detach()
    return through_time, -_flat(rpo_loss(policy, policy, draws, gradients), agent)


@claim("theorem")
def first_epoch_is_bptt(seed: Seed = 0) -> Evidence:
    """In the first epoch, the surrogate's gradient is that of backpropagation through time."""
    (exact, ours), (_, myopic) = _gradients(seed, False), _gradients(seed, True)
    errors = [float((each - exact).norm() / exact.norm()) for each in (ours, myopic)]
    return Evidence(
        "relative error",
        errors[0],
        high=1e-10,
        control=errors[1],
        control_name="states cut from the graph",
    )


@claim("theorem")
def off_policy_gradient_is_unbiased(seed: Seed = 0, draws: Count = 2_000_000) -> Evidence:
    """Unclipped, draws from N(0, 1) give the gradient of E[sin u] under N(0.5, 0.8^2), to within
    five standard errors.
    """
    u = torch.randn(draws, 1, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    exact = math.exp(-0.32) * np.array([math.cos(0.5), -0.8 * math.sin(0.5)])

    def errors(importance: bool) -> Any:
        mean, sigma = (torch.full_like(u, value).requires_grad_() for value in (0.5, 0.8))
        options = {"clip_low": 1, "clip_high": math.inf, "kl_coef": 0, "importance": importance}
        loss = rpo_loss(Normal(mean, sigma), Normal(0.0, 1.0), u, u.cos(), **options)  # type: ignore[arg-type]
        each = -torch.cat(torch.autograd.grad(loss, [mean, sigma]), 1).numpy()
        return np.abs(each.mean(0) - exact) / each.std(0) * math.sqrt(draws)

    return Evidence(
        "error / standard error",
        errors(True),
        high=5,
        control=errors(False),
        control_name="without the ratio",
        at=["mean", "sigma"],
    )


@claim("theorem")
def clipped_samples_add_nothing(seed: Seed = 0) -> Evidence:
    """A sample whose ratio is outside [0.2, 2] has no gradient, whichever way its own points."""
    u, gradients = torch.randn(2, 2000, 1, generator=torch.Generator().manual_seed(seed))
    mean = torch.ones_like(u, requires_grad=True)
    new, old = Normal(mean, 1.0), Normal(0.0, 1.0)
    ratio = (u - 0.5).exp()  # in closed form

    def largest(**options: Any) -> list[float]:
        (found,) = torch.autograd.grad(rpo_loss(new, old, u, gradients, kl_coef=0, **options), mean)
        cases = [
            side & (sign * gradients > 0)
            for side in (ratio < 0.199, ratio > 2.01)
            for sign in (1, -1)
        ]
        return [float(found[case].abs().max()) for case in cases]

    return Evidence(
        "largest gradient",
        largest(),
        high=0,
        control=min(largest(clip_low=1, clip_high=math.inf)),
        control_name="without the clip",
        at=["low, +", "low, -", "high, +", "high, -"],
    )


@claim("theorem")
def reuse_costs_no_simulation(seed: Seed = 0) -> Evidence:
    """Five updates from a window take no more of the simulator, forward or backward, than one."""

    def passes(epochs: int, windows: int) -> Any:
        agent = RPO(env := _Watched(), seed=seed, n_epochs=epochs, n_envs=4, horizon=8)
        env.forward = env.backward = 0
        agent.learn(32 * windows)
        return np.array([env.forward, env.backward])

    return Evidence(
        "passes / those of one update",
        passes(5, 1) / passes(1, 1),
        low=1,
        high=1,
        control=passes(1, 5) / passes(1, 1),
        control_name="five updates without reuse",
        at=["forward", "backward"],
    )


@claim("theorem")
def kl_is_idle_in_the_first_epoch(seed: Seed = 0) -> Evidence:
    """The KL term and its gradient are 0 until the policy has moved."""
    agent, x = RPO(_Watched(), seed=seed), torch.linspace(-1, 1, 30).double().view(10, 3)
    old = agent.actor(x)

    def sizes() -> list[float]:
        value = divergence(old, agent.actor(x))
        return [float(value.detach()), float(_flat(value, agent).norm())]

    before = sizes()
    agent.learn(1)
    return Evidence(
        "size",
        before,
        high=1e-14,
        control=sizes(),
        control_name="after an update",
        at=["KL", "gradient"],
    )


@cache
def _trained(seed: int, windows: int, **settings: Any) -> RPO:
    return RPO(Pendulum(), seed=seed, **settings).learn(1024 * windows)


@claim("empirical")
def swings_up(seed: Seed = 0, repeats: Count = 3, windows: Count = 100) -> Evidence:
    """The median return on the pendulum is at least -200 after 102,400 steps."""

    def median(**settings: Any) -> float:
        agents = [_trained(each, windows, **settings) for each in seeds(seed, repeats)]
        return float(np.median([agent.evaluate().mean() for agent in agents]))

    return Evidence(
        "median return",
        median(),
        low=-200,
        control=median(n_epochs=1),
        control_name="no reuse, at the same rate",
    )


@claim("empirical")
def updates_stay_near(seed: Seed = 0, repeats: Count = 3, windows: Count = 100) -> Evidence:
    """No window moves the policy by a KL of 1. Naive reuse moves it by more than 2 in every run,
    and the control is half of that.
    """

    def moves(**settings: Any) -> Any:
        agents = [_trained(each, windows, **settings) for each in seeds(seed, repeats)]
        return np.array([[row["kl"] for row in agent.history] for agent in agents])

    ours, naive = moves(), moves(importance=False, kl_coef=0)
    return Evidence(
        "largest KL",
        ours.max(1),
        high=1,
        control=naive.max(1).min() / 2,
        control_name="half of naive reuse's, in its calmest run",
        curves=Curves(
            "window", range(1, windows + 1), "KL", {"RPO": ours.max(0), "naive reuse": naive.max(0)}
        ),
    )


if __name__ == "__main__":
    main(__file__)
