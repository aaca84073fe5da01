"""What the engines that run whole stacks share: cutting a cohort, and taking in the answers."""

import logging
from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from fedlab.core.payload import Broadcast, Clients, Replies, Tensors
from fedlab.data.federated import FederatedData
from fedlab.engines import stacks
from fedlab.engines.base import Simulator
from fedlab.engines.runner import Outcome, StackRunner
from fedlab.method.client import Client
from fedlab.training.cohort import READ_BATCH
from fedlab.wire.exchange import LATE, Request, RoundStats

log = logging.getLogger(__name__)
_LOOP_GROUPS = 16
# Clients that the kernels sum share one copy of the weights, so their stacks are this much larger.
_SUMMED_TOGETHER = 4
Sent = tuple[Clients, Broadcast]  # a stack, and what it receives


class StackEngine(Simulator):
    def __init__(self, client: Client, data: FederatedData) -> None:
        super().__init__(client, data)
        self.runner = StackRunner(client, data)
        self.paths = [network.path for network in self.runner.networks]
        self.fallback: str | None = None  # why the latest stack failed whose clients ran alone

    def exchange(self, request: Request) -> tuple[Iterator[Replies], RoundStats]:
        def replies() -> Iterator[Replies]:
            sent = [(clients, request.content(clients)) for clients in self._cut(request)]
            stats.bytes_down = sum(received.wire_bytes(len(each)) for each, received in sent)
            yield from self._replies(sent, stats)
            stats.close()

        stats = RoundStats(request, self.setup)
        return replies(), stats

    @abstractmethod
    def _replies(self, sent: list[Sent], stats: RoundStats) -> Iterator[Replies]:
        """Run the stacks, and yield what `_accept` lets through."""

    def _states_of(self, clients: Clients) -> Tensors:
        number, rows = self.locate(clients)
        return self.states[number].read(rows)

    def _accept(
        self, clients: Clients, outcome: Outcome | None, stats: RoundStats
    ) -> Iterator[Replies]:
        """Yield a stack's usable replies, and keep their states. A late stack has no outcome."""
        if outcome is None:
            stats.fail(clients, LATE)
            return
        stats.failures |= outcome.errors
        if outcome.fallback:
            self.fallback, when = outcome.fallback, stats.request.round
            log.warning(
                "Round %d: a stack failed, and its clients ran alone: %s", when, self.fallback
            )
        for replies, finite, state in outcome.answers:
            stats.bytes_up += replies.wire_bytes()
            if len((accepted := stats.admit(replies, finite)).clients):
                if stats.request.kind == "train":  # scoring has seen the test samples
                    number, rows = self.locate(accepted.clients)
                    kept = state if finite.all() else {n: v[finite] for n, v in state.items()}
                    self.states[number].write(rows, kept)
                yield accepted

    def _cut(self, request: Request) -> list[Clients]:
        training = request.kind == "train"
        sizes = self.data.splits["train" if training or self.client.adapts else "test"].sizes
        numbers = self.setup.architecture_ids(request.clients)
        groups, on_cpu = [], self.setup.like.is_cpu
        for number, network in enumerate(self.runner.networks):
            if not len(clients := request.clients[numbers == number]):
                continue
            if training and on_cpu and self.runner.groups_loops:
                weights = sum(weight.numel() for weight in network.architecture.weights.values())
                count = max(_LOOP_GROUPS, len(clients) * weights // stacks.CPU_STACK)
                ordered = clients[np.argsort(-sizes[clients], kind="stable")]
                groups += [ordered[first::count] for first in range(min(count, len(ordered)))]
                continue
            architecture = network.architecture
            # A GPU is waited for once per group, so there such clients still come in groups.
            # A language model's or an adapter's clients may each be sent something else.
            if not network.stacks and (
                on_cpu or architecture.takes_tokens or architecture.backbone
            ):
                groups += list(clients[np.argsort(-sizes[clients], kind="stable"), None])
                continue
            own = sum(weight.numel() for weight in architecture.weights.values())
            if request.averaged and self.runner.expects_to_sum(network):
                own //= _SUMMED_TOGETHER
            # Frozen weights take no room in a stack, but their layers' outputs do.
            widths = sum(len(weight) for weight in architecture.frozen.values() if weight.ndim > 1)
            widths += layout.width if (layout := self.setup.task.layout).positions else 0
            groups += stacks.cut_stacks(
                clients,
                sizes[clients],
                batch_size=self.client.batch_size if training else READ_BATCH,
                weights=own * (self.client.weight_copies if training else 1),
                inputs=network.width + widths,
                budget=stacks.CPU_STACK if on_cpu else stacks.GPU_STACK,
                together=request.together,
            )
        return groups
