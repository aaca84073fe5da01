"""Simulated devices: how long each client's task takes, and when it is online.

    seconds = latency + 8 bytes down / its download rate + samples * its seconds per sample
              + 8 bytes up / its upload rate

A device is online for the share `availability` of each period, from a moment of its own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.config.schema import Choice, NonNegative, Positive, Share
from fedlab.core.payload import Clients
from fedlab.core.randomness import Stream
from fedlab.setup import Setup

Floats = NDArray[np.float64]
Some = Clients | int  # several clients, or one
_ROUNDING = 1e-9  # of a period; the clock stops at the very moments when devices come and go


@dataclass(frozen=True)
class Specifications:
    """One value for each client."""

    seconds_per_sample: Floats
    down_mbits: Floats
    up_mbits: Floats
    latency: Floats
    availability: Floats


class ClockChoice(Choice):
    period: Positive

    def specifications(self, setup: Setup) -> Specifications:
        raise NotImplementedError


class DrawnDevices(ClockChoice):
    """Speeds and bandwidths are lognormal, around their medians."""

    seconds_per_sample: Positive
    speed_spread: NonNegative
    mbits: Positive
    bandwidth_spread: NonNegative
    latency: NonNegative
    availability: Share

    def specifications(self, setup: Setup) -> Specifications:
        count, rng = len(setup.clients), Stream.of(setup.config.seed).child("devices").generator()
        spreads = [self.speed_spread, self.bandwidth_spread, self.bandwidth_spread]
        speed, down, up = np.exp(rng.standard_normal((count, 3)) * spreads).T
        return Specifications(
            *(self.seconds_per_sample * speed, self.mbits * down, self.mbits * up),
            *(np.broadcast_to(each, count) for each in (self.latency, self.availability)),
        )


class Devices:
    """Without a clock, every task takes one unit of time, and every client is always online."""

    def __init__(self, setup: Setup) -> None:
        config, count = setup.config, len(setup.clients)
        self._fixed, self._down, self._up = (np.broadcast_to(n, count) for n in (1.0, 0.0, 0.0))
        self.are_always_online = True
        if isinstance(clock := config.clock, ClockChoice):
            own = clock.specifications(setup)
            self._fixed = own.latency + _samples(setup) * own.seconds_per_sample
            self._down, self._up = 8e-6 / own.down_mbits, 8e-6 / own.up_mbits
            self.are_always_online = bool((own.availability == 1).all())
            self._period = clock.period
            self._stay = np.where(own.availability < 1, own.availability * clock.period, np.inf)
            rng = Stream.of(config.seed).child("online").generator()
            self._phase = clock.period * rng.random(count)

    def seconds(self, clients: Some, bytes_down: Any, bytes_up: Any) -> Any:
        return (
            self._fixed[clients] + bytes_down * self._down[clients] + bytes_up * self._up[clients]
        )

    def online_for(self, clients: Some, now: float) -> Any:
        """Return the seconds until the clients go offline, which are 0 if they have."""
        if self.are_always_online:
            return self._fixed[clients] + np.inf
        left = self._stay[clients] - (now + self._phase[clients]) % self._period
        return left * (left > _ROUNDING * self._period)

    def first_online(self, clients: Clients, now: float) -> float:
        """Return when the first of these clients, which are all offline, comes online."""
        latest = ((now + self._phase[clients]) % self._period).max()
        return now + float(self._period * (1 + _ROUNDING) - latest)


def _samples(setup: Setup) -> Floats:
    train, sizes = setup.config.train, setup.sizes["train"].astype(float)
    if train.steps:
        return train.steps * np.minimum(sizes, train.batch_size or np.inf)
    return train.epochs * sizes
