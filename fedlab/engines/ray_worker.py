"""One of Ray's workers. It loads the run for itself, and then runs the stacks that it is sent."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fedlab.composing.federated import compose
from fedlab.core.devices import check_device
from fedlab.core.payload import Broadcast, Clients, Ragged, Replies, Tensors
from fedlab.core.screening import Refused, require_layout
from fedlab.core.workers import keep_freed_memory, repeatable_arithmetic
from fedlab.engines.pairwise import PairwiseSum
from fedlab.engines.runner import Answer, Outcome, StackRunner
from fedlab.method.lookup import client_of
from fedlab.nodes.app_folder import read_settings
from fedlab.pieces.averaging import summed_changes
from fedlab.setup import make_setup
from fedlab.support.versions import VERSION
from fedlab.tasks.lookup import load_data
from fedlab.wire import ray_guard
from fedlab.wire.exchange import Request
from fedlab.wire.packing import pack, unpack


class Stack(NamedTuple):
    place: int  # among the round's stacks
    clients: Clients
    shared: Tensors | None  # None repeats that of the worker's last stack
    personal: dict[str, Ragged]
    state: Tensors


class Errand(NamedTuple):
    kind: str
    round: int
    stacks: list[Stack]
    # The weights from which changes are summed. True is the first stack's `shared`.
    start: Tensors | bool


def hollow(replies: Replies, start: Tensors) -> Replies:
    """Return the replies with only the shape and type of each array that a sum stands for."""
    summed = (name for name, value in start.items() if value.is_floating_point())
    shapes = {name: torch.empty_like(replies.arrays[name], device="meta") for name in summed}
    return replace(replies, arrays=replies.arrays | shapes)


def read_result(content: bytes, device: str) -> tuple[list[Outcome], list[int], list[Any]]:
    """Return the outcomes, the places of the stacks that were summed, and the partial sums."""
    sent, summed, parts = unpack(content, device)
    outcomes = [
        Outcome([Answer(Replies(*fields), *rest) for fields, *rest in answers], *more)
        for answers, *more in sent
    ]
    return outcomes, summed, parts


class Worker:
    def load(self) -> bytes:
        """Read the run in the working folder, and return what shows that it is the same run."""
        ray_guard.return_home()
        keep_freed_memory()
        with repeatable_arithmetic():
            config = compose(["engine=local"], read_settings(Path()))
            check_device(config.device)
            setup = make_setup(config, data := load_data(config))
            self._runner = StackRunner(client_of(setup), data)
            self._device, self._shared = config.device, Tensors()
            exact = data.fingerprint(floats=False)
            return pack([VERSION, exact, data.sketch(), setup.frozen_sketch])

    def run(self, content: bytes) -> bytes:
        kind, server_round, stacks, start = Errand(*unpack(content, self._device))
        outcomes, summed, sums = [], [], PairwiseSum()
        with repeatable_arithmetic():
            for stack in map(Stack._make, stacks):
                self._shared = self._shared if stack.shared is None else stack.shared
                start = self._shared if start is True else start
                answers, errors, fallback = self._attempt(kind, server_round, stack, start or None)
                if start and len(answers) == 1 and not errors and answers[0].finite.all():
                    replies = answers[0].replies
                    with suppress(Refused, KeyError):  # the server says what is wrong with it
                        require_layout({name: replies.arrays[name] for name in start}, start)
                        sums.add(summed_changes(replies, start), stack.place)
                        summed.append(stack.place)
                        answers = [answers[0]._replace(replies=hollow(replies, start))]
                sent = [
                    ([r.clients, r.arrays, r.ragged, r.scalars], finite, state)
                    for r, finite, state in answers
                ]
                outcomes.append((sent, errors, fallback))
        return pack([outcomes, summed, [(part, *place) for place, part in sums.parts.items()]])

    def _attempt(self, kind: str, server_round: int, stack: Stack, start: Any) -> Outcome:
        def among(clients: Clients) -> torch.Tensor:
            return torch.from_numpy(np.isin(stack.clients, clients)).to(self._device)

        def content(clients: Clients) -> Broadcast:
            return Broadcast(shared, {n: v[among(clients)] for n, v in stack.personal.items()})

        def states_of(clients: Clients) -> Tensors:
            return {name: value[among(clients)] for name, value in stack.state.items()}

        shared = self._shared
        request = Request(kind, server_round, stack.clients, content, averaged=start)
        received = Broadcast(shared, stack.personal)
        return self._runner.attempt(request, states_of, stack.clients, received)
