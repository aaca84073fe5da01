"""One request to a set of clients, and the account of how it went."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedlab.errors import RunError, listing
from fedlab.payload import Broadcast, Clients, Replies
from fedlab.screening import require_possible_counts
from fedlab.setup import Setup

log = logging.getLogger(__name__)
LATE = "no reply before the deadline"


@dataclass(frozen=True)
class Request:
    task: str  # "train", "evaluate", "inspect" or "keep"
    round: int
    clients: Clients
    content: Callable[[Clients], Broadcast]  # for any stack of those clients
    quorum: int = 1
    screen: Callable[[Replies], None] = lambda _: None  # raises Refused
    dropped: int = 0  # sampled clients that a simulated fault keeps away


class Tally:
    """Counts an exchange's bytes, screens its replies, and keeps their scalars."""

    def __init__(self, request: Request, setup: Setup) -> None:
        self.request = request
        self.bytes_up = self.bytes_down = 0
        self.failures: dict[int, str] = {}
        self._setup = setup
        self._accepted: list[Replies] = []

    def fail(self, clients: Iterable[int], reason: str) -> None:
        self.failures |= {int(client): reason for client in clients}

    def screen(self, replies: Replies) -> None:
        """Raises Refused if a reply has an impossible count or the wrong layout."""
        require_possible_counts(self.request.task, replies, self._setup.sizes)
        self.request.screen(replies)

    def admit(self, replies: Replies, finite: Tensor) -> Replies:
        """The replies that may reach the strategy."""
        if not finite.all():
            self.fail(replies.clients[~finite.numpy()], "NaN or infinity in the result")
            replies = replies.only(finite)
        self._accepted.append(Replies(replies.clients, scalars=replies.scalars))
        return replies

    def close(self) -> None:
        """Names the clients that failed, and stops the run if too few are left."""
        by_reason = defaultdict(list)
        for client, reason in sorted(self.failures.items()):
            by_reason[reason].append(self._setup.clients[client])
        causes = "; ".join(
            f"client{'s' * (len(names) > 1)} {listing(names)}: {reason}"
            for reason, names in list(by_reason.items())[:5]
        )
        where = f"Round {self.request.round}, {self.request.task}"
        quorum = self.request.quorum
        usable = len(self.request.clients) - len(self.failures)
        if usable < quorum:
            hint = " Try a smaller step, such as a lower train.lr." if "NaN" in causes else ""
            raise RunError(f"{where}: {usable} usable replies, {quorum} needed ({causes}).{hint}")
        if self.failures:
            log.warning("%s: left out %s", where, causes)

    def scalar(self, name: str) -> Tensor:
        """A scalar of the accepted replies, in client order; zero where a reply lacks it."""
        if not self._accepted:
            return torch.zeros(0, dtype=torch.float64)
        parts = [
            r.scalars[name].double().numpy(force=True) if name in r.scalars else 0.0 * r.clients
            for r in self._accepted
        ]
        order = np.argsort(np.concatenate([r.clients for r in self._accepted]))
        return torch.from_numpy(np.concatenate(parts)[order])

    @property
    def clients(self) -> Clients:
        return np.sort(np.concatenate([replies.clients for replies in self._accepted]))

    @property
    def scalar_names(self) -> list[str]:
        return sorted({name for replies in self._accepted for name in replies.scalars})
