"""The interface of a differentiable environment, and three of them."""

import math
from typing import Protocol

import torch
from torch import Tensor


class Environment(Protocol):
    """Many copies at once, as functions of a state [copies, ...]. It remembers nothing itself."""

    action_size: int
    episode_length: int

    def reset(self, n: int) -> Tensor:
        """`n` first states. It may draw from torch's global generator, which the agent seeds."""

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For actions in [-1, 1]: the next states, rewards [copies] and which have terminated."""

    def observe(self, state: Tensor) -> Tensor:
        """[copies, features], each of a size about 1."""


def _between(n: int, *bounds: float) -> Tensor:
    return (2 * torch.rand(n, len(bounds)) - 1) * torch.tensor(bounds)


def _never(state: Tensor) -> Tensor:
    return state.new_zeros(len(state), dtype=torch.bool)


class Pendulum:
    """The equations of gymnasium's Pendulum-v1. A state is the angle from upright and its rate."""

    action_size, episode_length = 1, 200

    def reset(self, n: int) -> Tensor:
        return _between(n, math.pi, 1)

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (angle, rate), torque = state.unbind(1), 2 * action[:, 0]
        wrapped = (angle + math.pi) % (2 * math.pi) - math.pi
        reward = -(wrapped**2 + 0.1 * rate**2 + 0.001 * torque**2)
        rate = (rate + 0.05 * (15 * angle.sin() + 3 * torque)).clamp(-8, 8)
        return torch.stack([angle + 0.05 * rate, rate], 1), reward, _never(state)

    def observe(self, state: Tensor) -> Tensor:
        angle, rate = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), rate / 4], 1)


class CartPoleSwingUp:
    """The cart and pole of gymnasium's CartPole, with any force up to 10 N and the pole hanging
    down at first. An episode ends if the cart leaves its track. The reward is at most 1.
    """

    action_size, episode_length = 1, 200
    seconds, track = 0.04, 4.0

    def reset(self, n: int) -> Tensor:
        """Position, speed, the angle from upright, and its rate."""
        return _between(n, 0.5, 0.5, 0.5, 0.5) + torch.tensor([0, 0, math.pi, 0])

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (place, speed, angle, rate), mass, pole, half = state.unbind(1), 1.1, 0.1, 0.5
        sin, cos = angle.sin(), angle.cos()
        push = (10 * action[:, 0] + pole * half * rate**2 * sin) / mass
        spin = (9.8 * sin - cos * push) / (half * (4 / 3 - pole * cos**2 / mass))
        speed = speed + self.seconds * (push - pole * half * spin * cos / mass)
        rate = rate + self.seconds * spin
        place, angle = place + self.seconds * speed, angle + self.seconds * rate
        reward = (1 + angle.cos()) / 2 - 0.04 * place**2 - 0.002 * rate**2
        return torch.stack([place, speed, angle, rate], 1), reward, place.abs() > self.track

    def observe(self, state: Tensor) -> Tensor:
        place, speed, angle, rate = state.unbind(1)
        return torch.stack([place / 2, speed / 3, angle.cos(), angle.sin(), rate / 5], 1)


class TwoLinkArm:
    """An arm of two joints under gravity, with a mass of 1 kg at the end of each link of 0.5 m.
    It must bring its hand to a target and hold it there. The reward is about minus the distance.
    """

    action_size, episode_length = 2, 100
    seconds, torques, friction = 0.03, (20.0, 10.0), 0.5

    def reset(self, n: int) -> Tensor:
        """The shoulder's angle from hanging, the elbow's, their rates, and the target."""
        arm, (bearing, reach) = _between(n, math.pi, 2, 0.5, 0.5), _between(n, math.pi, 0.3).T
        return torch.column_stack(
            [arm, (0.6 + reach) * bearing.sin(), -(0.6 + reach) * bearing.cos()]
        )

    def accelerations(self, state: Tensor, torque: Tensor) -> Tensor:
        shoulder, elbow, first, second = state[:, :4].unbind(1)
        coupling, swing = 0.25 * elbow.cos(), 0.25 * elbow.sin()
        forearm = 4.9 * (shoulder + elbow).sin()
        upper = (
            torque[:, 0] + swing * second * (2 * first + second) - 9.8 * shoulder.sin() - forearm
        )
        lower = torque[:, 1] - swing * first**2 - forearm
        a, b, c = 0.75 + 2 * coupling, 0.25 + coupling, 0.25  # the inertia is [[a, b], [b, c]]
        return (
            torch.stack([c * upper - b * lower, a * lower - b * upper], 1) / (a * c - b**2)[:, None]
        )

    def step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        angles, rates, target = state.split(2, 1)
        torque = action * action.new_tensor(self.torques) - self.friction * rates
        rates = (rates + self.seconds * self.accelerations(state, torque)).clamp(-12, 12)
        angles = angles + self.seconds * rates
        distance = ((self.hand(angles) - target).square().sum(1) + 1e-4).sqrt()
        reward = -distance - 0.002 * rates.square().sum(1) - 0.02 * action.square().sum(1)
        return torch.cat([angles, rates, target], 1), reward, _never(state)

    def observe(self, state: Tensor) -> Tensor:
        angles, rates, target = state.split(2, 1)
        links = angles.cumsum(1)
        return torch.cat(
            [links.cos(), links.sin(), rates / 5, target, self.hand(angles) - target], 1
        )

    def hand(self, angles: Tensor) -> Tensor:
        links = angles.cumsum(1)
        return 0.5 * torch.stack([links.sin().sum(1), -links.cos().sum(1)], 1)
