"""Synchronous rounds under a simulated clock, with deadlines and over-selection.

How long a reply takes depends on its size, so every invited client trains. Those that come too late
are then cut, and get their old states back.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from fedlab.config import catalog
from fedlab.core.metrics import Metrics
from fedlab.core.payload import Broadcast, Clients, Replies, Tensors, bytes_of_each
from fedlab.core.randomness import Stream
from fedlab.engines.base import Engine
from fedlab.method.strategy import Strategy
from fedlab.rounds.devices import Devices
from fedlab.rounds.scheduler import Scheduler
from fedlab.rounds.server import Server
from fedlab.rounds.timeline import Timeline
from fedlab.support.errors import InputError
from fedlab.tasks.totals import Totals
from fedlab.wire.exchange import Request, RoundStats


class TimedScheduler(Scheduler):
    timeline: Timeline

    def __init__(self, server: Server, engine: Engine) -> None:
        super().__init__(server, engine)
        self._devices, self.timeline = Devices(self.setup), Timeline(len(self.setup.clients))
        self._keys, self._now, self._late, self._used = self.setup.config.round, 0.0, 0, 0
        self._invited = min(
            len(self.setup.participants), int(self._keys.invite * self.setup.cohort_size + 1e-9)
        )
        self._samples_itself = type(server.strategy).sample is not Strategy.sample
        self._cuts = (
            bool(self._keys.deadline or self._keys.invite > 1)
            or not self._devices.are_always_online
        )
        self._require_fit()

    def _require_fit(self) -> None:
        config, size = self.setup.config, self.setup.cohort_size
        method, is_over = f"method={config.method.name}", self._keys.invite > 1
        if catalog.pools(config.method.name):
            raise InputError(
                f"{method} trains in one place, on no client's device. Leave out clock."
            )
        if self._cuts and self.server.strategy.needs_everyone:
            raise InputError(
                f"{method} needs every client in every round. Leave out round.deadline and "
                "round.invite, and give every device an availability of 1."
            )
        if self.server.aggregator.hides_absence and (
            is_over or not self._devices.are_always_online
        ):
            raise InputError(
                "Under privacy, whether a client counts must not depend on the others. Leave out "
                "round.invite, and give every device an availability of 1."
            )
        if is_over and self._samples_itself:
            raise InputError(f"{method} samples its own clients, so round.invite cannot add any.")
        if is_over and self._invited == size:
            raise InputError(
                f"round.invite={self._keys.invite:g} adds no client to a round of {size} among "
                f"{len(self.setup.participants)}. Lower fraction, or raise round.invite."
            )

    def exchange(self, server_round: int) -> tuple[Iterator[Replies], RoundStats]:
        if not self._cuts:
            replies, stats = super().exchange(server_round)
            return self._passing(replies, stats.request), stats
        request = self.server.training_request(server_round, self._online_sample(server_round))
        before = self.states_of(request.clients)
        replies, stats = self.engine.exchange(replace(request, averaged=None))
        stacks = list(replies)
        kept = self._close([self._seconds(stack, request) for stack in stacks])
        self.put_states({client: before[client] for client in before.keys() - set(kept.tolist())})
        masks = (torch.from_numpy(np.isin(stack.clients, kept)) for stack in stacks)
        stacks = [s if m.all() else s.only(m) for s, m in zip(stacks, masks) if m.any()]
        stats.request, stats.totals = replace(stats.request, clients=kept), Totals()
        stats.bytes_up = sum(stack.wire_bytes() for stack in stacks)
        for stack in stacks:
            stats.totals.add(stack)
        return iter(stacks), stats

    def _passing(self, replies: Iterable[Replies], request: Request) -> Iterator[Replies]:
        timed = []
        for stack in replies:
            timed.append(self._seconds(stack, request))
            yield stack
        self._close(timed)

    def _seconds(self, stack: Replies, request: Request) -> np.ndarray:
        """Return a row for each reply, of its client and its seconds."""
        count, sent = len(stack.clients), request.content(stack.clients)
        down = Broadcast(sent.shared).wire_bytes(1) + bytes_of_each(count, sent.personal)
        up = bytes_of_each(count, stack.arrays) + bytes_of_each(count, stack.ragged)
        return np.c_[stack.clients, self._devices.seconds(stack.clients, down, up)]

    def _close(self, timed: list[np.ndarray]) -> Clients:
        """End the round, and return the clients whose replies count."""
        rows = np.concatenate([np.empty((0, 2)), *timed])
        rows = rows[np.lexsort(rows.T)]  # by seconds, and then by client
        clients, seconds = rows[:, 0].astype(np.int64), rows[:, 1]
        limits = np.minimum(
            self._devices.online_for(clients, self._now), self._keys.deadline or np.inf
        )
        used, ends = seconds <= limits, np.minimum(seconds, limits)
        if self._keys.invite > 1 and used.sum() >= self.setup.cohort_size:
            used &= used.cumsum() <= self.setup.cohort_size
            ends = ends.clip(max=seconds[used][-1])
        used &= used.sum() >= (self._keys.quorum or 0)
        for client, end, is_used in zip(clients.tolist(), ends.tolist(), used.tolist()):
            self.timeline.add(client, self._now, self._now + end, is_used)
        self._now += float(ends.max(initial=0))
        self._used, self._late = int(used.sum()), int((~used).sum())
        return np.sort(clients[used])

    def _online_sample(self, server_round: int) -> Clients | None:
        """Draw among the clients that are online. If none is, wait for the first."""
        if self.server.aggregator.hides_absence:
            return None
        everyone, rng = self.setup.participants, Stream.of(self.setup.config.seed, server_round)
        found = self.server.strategy.sample(server_round) if self._samples_itself else everyone
        size = len(found) if self._samples_itself else self._invited
        while not self._samples_itself:  # its cost follows the cohort, and not the population
            found = everyone[rng.child("cohort").subset(len(everyone), size)]
            if size == len(everyone) or len(self._online(found)) >= self._invited:
                break
            size = min(2 * size, len(everyone))
        if len(found) and not len(self._online(found)):
            self._now = self._devices.first_online(found, self._now)
        found = self._online(found)
        if self._samples_itself or len(found) <= self._invited:
            return found
        return found[rng.child("online").subset(len(found), self._invited)]

    def _online(self, clients: Clients) -> Clients:
        return clients[self._devices.online_for(clients, self._now) > 0]

    def metrics(self) -> Metrics:
        metrics: Metrics = {"simulated_seconds": self._now}
        if self._late:
            metrics["late_clients"] = self._late
            if not (self._used or self.server.aggregator.hides_absence):
                metrics["skipped_rounds"] = 1
        return metrics

    def snapshot(self) -> Tensors:
        return self.timeline.snapshot() | {"now": torch.tensor(self._now, dtype=torch.float64)}

    def restore(self, saved: Tensors) -> None:
        self.timeline.restore(saved)
        self._now = float(saved["now"])
