"""Stacks of clients on Ray's workers, beside a round loop that stays in the caller's thread."""

import logging
from collections.abc import Iterator
from functools import cached_property, partial, reduce

import numpy as np
import torch

from fedlab.core.payload import Replies, Tensors
from fedlab.core.workers import Workers
from fedlab.data.federated import FederatedData, differ_by_rounding
from fedlab.engines.pairwise import PairwiseSum, plus
from fedlab.engines.ray_cluster import Cluster, are_the_same, require_reachable
from fedlab.engines.ray_worker import Errand, Stack, hollow, read_result
from fedlab.engines.runner import Answer, Outcome, reason_for
from fedlab.engines.stacked import Sent, StackEngine
from fedlab.method.client import Client
from fedlab.models import frozen
from fedlab.nodes.app_folder import app_files
from fedlab.pieces.averaging import summed_changes
from fedlab.support import extras
from fedlab.support.errors import RunError
from fedlab.support.versions import VERSION
from fedlab.wire.exchange import RoundStats
from fedlab.wire.packing import unpack

log = logging.getLogger(__name__)
_STATE_BYTES = 1 << 26  # of the clients of one errand


class RayEngine(StackEngine):
    """The clients' states stay here and travel with their stack, so any worker can run any."""

    def __init__(self, client: Client, data: FederatedData) -> None:
        super().__init__(client, data)
        extras.require("ray")
        if address := self.setup.config.ray.address:
            require_reachable(address)
        self._files = app_files(self.setup.config)
        self.cluster = Cluster(self.setup.config, self._require_this_run)
        self._workers_sum = True  # until a method's `screen` asks for the clients' own weights

    def close(self) -> None:
        self.cluster.close()
        super().close()

    def _replies(self, sent: list[Sent], stats: RoundStats) -> Iterator[Replies]:
        if not self.cluster.size:
            self.cluster.start(self._files, len(self.setup.clients))
            self.workers = Workers(self.cluster.size)  # one thread waits for each actor
        self.cluster.prepare()
        start, sums, hollows = stats.request.averaged, PairwiseSum(), list[Replies]()
        for place, outcome, is_summed in self._outcomes(sent, stats, sums):
            accepted = list(self._accept(sent[place][0], outcome, stats))
            if not start:
                yield from accepted
                continue
            if not is_summed:
                sums.add(reduce(plus, (summed_changes(r, start) for r in accepted), {}), place)
            hollows += [each if is_summed else hollow(each, start) for each in accepted]
        about = stats.request.round, stats.request.kind, self.cluster.bytes_crossed
        log.debug("Round %d, %s: %d bytes crossed Ray.", *about)
        total = sums.total()
        zeros = {name: value.new_zeros(()) for name, value in total.items()}
        for replies in hollows:  # the first that counts in the mean carries the whole sum
            replies.summed.update(total)
            total = zeros if replies.examples.any() else total
            yield replies

    def _outcomes(
        self, sent: list[Sent], stats: RoundStats, sums: PairwiseSum
    ) -> Iterator[tuple[int, Outcome | None, bool]]:
        """Yield each stack's place and screened outcome, and whether `sums` already holds it."""
        start = stats.request.averaged if self._workers_sum else None
        deadline, device = self.setup.config.real_deadline, self.setup.config.device
        errands = self._errands(sent, stats, together=bool(start) and deadline is None)
        tasks = [partial(self._send, sent, stats, places, start) for places in errands]
        for places, result in zip(errands, self.workers.run(tasks, deadline), strict=True):
            if result is None:
                yield from ((place, None, False) for place in places)
                continue
            outcomes, summed, parts = read_result(result, device)
            hollows = (each.answers[0] for p, each in zip(places, outcomes) if p in summed)
            if any(_refusal(answer, stats) for answer in hollows):
                self._workers_sum = False
                for place in places:  # a stack gives the same answer each time
                    (outcome,), _, _ = read_result(self._send(sent, stats, [place], None), device)
                    yield place, _screened(outcome, stats), False
                continue
            for part in parts:
                sums.add(*part)
            for place, outcome in zip(places, outcomes):
                yield (
                    place,
                    outcome if place in summed else _screened(outcome, stats),
                    place in summed,
                )

    def _errands(self, sent: list[Sent], stats: RoundStats, together: bool) -> list[list[int]]:
        """Return the places of each errand's stacks. Stacks that are summed go in runs of about
        equal work, one for each worker.
        """
        if not (together and sent):
            return [[place] for place in range(len(sent))]
        states = len(stats.request.clients) * max(table.row_bytes for table in self.states)
        count = max(self.cluster.size, states // _STATE_BYTES)
        sizes = self.data.splits["train"].sizes
        work = np.array([sizes[clients].sum() + len(clients) for clients, _ in sent])
        owners = (work.cumsum() - work / 2) * count // work.sum()
        return [np.flatnonzero(owners == each).tolist() for each in np.unique(owners)]

    def _send(
        self, sent: list[Sent], stats: RoundStats, places: list[int], start: Tensors | None
    ) -> bytes:
        stacks = [
            Stack(place, clients, received.shared, received.personal, self._states_of(clients))
            for place, (clients, received) in ((place, sent[place]) for place in places)
        ]
        told = are_the_same(start, stacks[0].shared) or start or False
        return self.cluster.run(Errand(stats.request.kind, stats.request.round, stacks, told))

    def _require_this_run(self, loaded: bytes) -> None:
        version, exact, sketch, frozen_sketch = unpack(loaded, "cpu")
        if version != VERSION:
            raise RunError(f"A Ray worker has fedlab {version}, and this machine has {VERSION}.")
        fingerprint, own = self._known_data
        if exact != fingerprint or not differ_by_rounding(own, sketch):
            raise RunError("A Ray worker's data is not the same as this machine's.")
        if not frozen.are_alike(frozen_sketch, self.setup.frozen_sketch):
            raise RunError("A Ray worker's frozen weights are not the same as this machine's.")

    @cached_property
    def _known_data(self) -> tuple[str, list[list[float]]]:
        return self.data.fingerprint(floats=False), self.data.sketch()


def _refusal(answer: Answer, stats: RoundStats) -> str | None:
    try:
        answer.screen(stats.screen)
    except Exception as error:
        return reason_for(error)
    return None


def _screened(outcome: Outcome, stats: RoundStats) -> Outcome:
    """Of a stack that is refused, each client is screened alone."""
    answers, errors = [], dict(outcome.errors)
    for answer in outcome.answers:
        if not _refusal(answer, stats):
            answers.append(answer)
            continue
        replies, finite, state = answer
        for client in replies.clients.tolist():
            own = torch.from_numpy(replies.clients == client)
            alone = Answer(replies.only(own), finite[own], {n: v[own] for n, v in state.items()})
            if reason := _refusal(alone, stats):
                errors[client] = reason
            else:
                answers.append(alone)
    return outcome._replace(answers=answers, errors=errors)
