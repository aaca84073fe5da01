"""Secure sums in a simulation: the whole protocol runs, with every client in this process."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fedlab.core.disclosure import Refusal
from fedlab.core.payload import Replies
from fedlab.method.client import Client
from fedlab.wire.exchange import Request, RoundStats
from fedlab.wire.secure import rounds
from fedlab.wire.secure.party import Party
from fedlab.wire.secure.summands import summands
from fedlab.wire.secure.summing import Step

Exchange = tuple[Iterator[Replies], RoundStats]


def simulated_sum(
    exchange: Callable[[Request], Exchange], client: Client, request: Request
) -> Exchange:
    setup = client.setup
    stats = RoundStats(request := rounds.of_contributors(request, setup), setup)
    terms, parties, parts = (
        rounds.Terms.of(request, setup),
        dict[int, list[Party]](),
        dict[int, Any](),
    )

    def ask(
        number: int, step: Step, questions: dict[int, Any], _: Any
    ) -> Iterator[tuple[int, Any]]:
        for one, question in questions.items():
            yield one, rounds.answer_step(parties[one][number], step, question, parts[one])

    def replies() -> Iterator[Replies]:
        offers = {}
        if len(request.clients) >= terms.threshold:  # otherwise nobody's state may change
            stacks, plain = exchange(replace(request, quorum=0))
            for reply in (
                s.only(torch.from_numpy(s.clients == c)) for s in stacks for c in s.clients
            ):
                one, weight = int(reply.clients[0]), terms.weight_of(reply, client.weighted_by)
                try:
                    layout, parts[one] = summands(
                        reply, setup, rounds.sent_in(request), weight, terms.cohort
                    )
                except Refusal as error:
                    stats.fail(np.array([one]), str(error).rstrip("."))
                    continue
                parties[one] = terms.parties(one, layout)
                offers[one] = rounds.Offer(keys=[p.keys() for p in parties[one]], layout=layout)
            stats.failures |= plain.failures
            stats.bytes_down += plain.bytes_down
        yield from rounds.pooled_reply(dict(sorted(offers.items())), ask, stats)

    return replies(), stats
