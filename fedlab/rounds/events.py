"""An asynchronous method's rounds in simulated time.

When a task ends follows from its device and from the messages' sizes, and not from the weights. So
a round first plays out its events, and then trains all tasks that began in it as one stack. Their
replies wait in the queue until their time has come.
"""

import heapq
from collections.abc import Iterator

import numpy as np
import torch

from fedlab.core.metrics import Metrics
from fedlab.core.payload import Broadcast, Replies, Tensors, prefixed, under
from fedlab.core.randomness import Stream
from fedlab.engines.base import Engine
from fedlab.rounds.buffering import BufferingScheduler, Held, stacked
from fedlab.rounds.devices import Devices
from fedlab.rounds.server import Server
from fedlab.rounds.timeline import OPEN
from fedlab.support.errors import RunError
from fedlab.wire.exchange import RoundStats

Task = tuple[float, int, float, int, bool]  # its end, client, start, number, and whether it is lost
_GUESSES = 4  # at an idle client, before all are looked at
_MOST_LOST = 1000  # tasks in a round, for each place in the buffer
_FEWEST_FAILURES = 3  # in a row, that stop the run


class EventScheduler(BufferingScheduler):
    def __init__(self, server: Server, engine: Engine) -> None:
        super().__init__(server, engine)
        self._devices, self._queue = Devices(self.setup), list[Task]()
        self._replies, self._states = dict[int, Held](), dict[int, Tensors]()
        self._is_idle = np.zeros(len(self.setup.clients), bool)
        self._is_idle[self.able] = True
        self._now, self._reply_bytes, self._failures, self._late = 0.0, -1, 0, 0
        config = self.setup.config
        self._deadline = np.inf if config.real_deadline else config.round.deadline or np.inf

    def exchange(self, server_round: int) -> tuple[Iterator[Replies], RoundStats]:
        sent, stats = self.sent(), self.account(server_round)
        if self._reply_bytes < 0:
            self._measure_a_reply(sent)
        arrived, begun = self._play(server_round, Broadcast(sent).wire_bytes(1), stats)
        self._train(server_round, begun, sent, stats)
        buffer = {}
        for end, client, start, number, _ in arrived:
            self._is_idle[client] = True
            self.timeline.add(client, start, end, client in self._replies)
            if client in self._replies:  # otherwise it has failed
                buffer[client] = number, self._replies.pop(client)
        self.put_states(
            {client: self._states.pop(client) for client in buffer.keys() & self._states}
        )
        stats.bytes_up = len(buffer) * self._reply_bytes
        return self.emptied(buffer, stats), stats

    def _play(
        self, number: int, bytes_down: int, stats: RoundStats
    ) -> tuple[list[Task], list[int]]:
        """Run until the buffer is full. Return its tasks, and the clients that must train."""
        generator = Stream.of(self.setup.config.seed, number).child("tasks").generator()
        arrived, begun, self._late = list[Task](), list[int](), 0
        while len(arrived) < self.strategy.buffer:
            while (client := self._pick(generator)) >= 0:
                stats.bytes_down += bytes_down
                if self._begin(client, number, bytes_down, generator.random()):
                    begun.append(client)
            if self._someone_comes_online_first():
                continue
            self._now, client, start, _, is_lost = task = heapq.heappop(self._queue)
            if not is_lost:
                arrived.append(task)
                continue
            self._is_idle[client], self._late = True, self._late + 1
            self.timeline.add(client, start, self._now, False)
            if self._late > _MOST_LOST * self.strategy.buffer + 10 * self.strategy.concurrency:
                raise RunError(
                    f"Round {number}: {self._late:,} tasks were lost, and the buffer is not full. "
                    "Too few clients finish before round.deadline, or before they go offline. "
                    "Allow them more time, or lower method.buffer."
                )
        return arrived, begun

    def _begin(self, client: int, number: int, bytes_down: int, luck: float) -> bool:
        """Queue a task, and return whether its reply will arrive."""
        seconds = float(self._devices.seconds(client, bytes_down, self._reply_bytes))
        limit = min(float(self._devices.online_for(client, self._now)), self._deadline)
        is_lost = seconds > limit or luck < self.setup.config.faults.dropout
        end, self._is_idle[client] = self._now + min(seconds, limit), False
        heapq.heappush(self._queue, (end, client, self._now, number, is_lost))
        return not is_lost

    def _pick(self, generator: np.random.Generator) -> int:
        """Return a random client that is idle and online, or -1 if there is none or no place."""
        if len(self._queue) == self.strategy.concurrency:
            return -1
        for _ in range(_GUESSES * (len(self.able) > 2 * len(self._queue))):
            client = int(self.able[int(generator.random() * len(self.able))])
            if self._is_idle[client] and self._devices.online_for(client, self._now) > 0:
                return client
        idle = self._is_idle.nonzero()[0]
        if len(idle) and not self._devices.are_always_online:
            idle = idle[self._devices.online_for(idle, self._now) > 0]
        return int(idle[int(generator.random() * len(idle))]) if len(idle) else -1

    def _someone_comes_online_first(self) -> bool:
        """If a place is free, and a client can take it before the next task ends, go to then."""
        if self._devices.are_always_online or len(self._queue) == self.strategy.concurrency:
            return False
        if not len(idle := self._is_idle.nonzero()[0]):
            return False
        moment = self._devices.first_online(idle, self._now)
        if self._queue and self._queue[0][0] <= moment:
            return False
        self._now = moment
        return True

    def _measure_a_reply(self, sent: Tensors) -> None:
        """A trial of a few clients, which leaves no trace but the size of their replies."""
        clients = self.able[: max(_FEWEST_FAILURES, self.strategy.buffer)]
        before = self.states_of(clients)
        stack, *_ = self.engine.exchange(self.request(1, clients, sent, quorum=1))[0]
        self._reply_bytes = stack.wire_bytes() // len(stack.clients)
        self.put_states(before)

    def _train(self, number: int, begun: list[int], sent: Tensors, stats: RoundStats) -> None:
        """The clients keep their old states until their replies arrive."""
        if not len(clients := np.array(sorted(begun), np.int64)):
            return
        patience = max(_FEWEST_FAILURES, min(self.strategy.concurrency, len(self.able)))
        quorum, before = int(self._failures + len(clients) >= patience), self.states_of(clients)
        replies, own = self.engine.exchange(self.request(number, clients, sent, quorum))
        for stack in list(replies):
            self._replies |= self.held(stack, sent)
            if stack.wire_bytes() != len(stack.clients) * self._reply_bytes:
                raise RunError("Under an asynchronous method, all replies must have one size.")
        self._states |= {c: s for c, s in self.states_of(clients).items() if c in self._replies}
        self.put_states(before)
        stats.failures |= own.failures
        self._failures = (self._failures + len(clients)) * (len(own.failures) == len(clients))

    def open_tasks(self) -> list[tuple[float, ...]]:
        return [(client, start, self._now, OPEN) for _, client, start, *_ in self._queue]

    def metrics(self) -> Metrics:
        has_clock = self.setup.config.clock.name != "none"
        found = {"simulated_seconds": self._now} if has_clock else {}
        return found | super().metrics() | ({"late_clients": self._late} if self._late else {})

    def snapshot(self) -> Tensors:
        numbers = self._now, self._reply_bytes, self._failures
        saved = self.timeline.snapshot() | {
            "numbers": torch.tensor(numbers, dtype=torch.float64),
            "queue": torch.tensor(sorted(self._queue), dtype=torch.float64).view(-1, 5),
            "waiting": torch.tensor(clients := sorted(self._replies), dtype=torch.int64),
        }
        if clients:
            arrays, scalars = stacked([self._replies[client] for client in clients])
            saved |= prefixed("arrays", arrays) | prefixed("scalars", scalars)
        for name in next(iter(self._states.values()), ()):
            saved[f"states/{name}"] = torch.cat([self._states[client][name] for client in clients])
        return saved

    def restore(self, saved: Tensors) -> None:
        self.timeline.restore(saved)
        self._now, size, failures = saved["numbers"].tolist()
        self._reply_bytes, self._failures = int(size), int(failures)
        rows = saved["queue"].tolist()
        self._queue = [(end, int(c), start, int(n), bool(lost)) for end, c, start, n, lost in rows]
        self._is_idle[self.able] = True
        self._is_idle[[task[1] for task in self._queue]] = False
        arrays, scalars, states = (under(part, saved) for part in ("arrays", "scalars", "states"))
        self._replies, self._states = {}, {}
        for row, client in enumerate(saved["waiting"].tolist()):
            numbers = {name: float(values[row]) for name, values in scalars.items()}
            self._replies[client] = {name: values[row] for name, values in arrays.items()}, numbers
            if states:
                self._states[client] = {name: v[row : row + 1] for name, v in states.items()}
