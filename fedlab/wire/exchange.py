"""One request to a set of clients, and the account of how it went."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedlab.core.metrics import RESERVED_METRICS
from fedlab.core.payload import Broadcast, Clients, Replies, Tensors
from fedlab.core.screening import Refused, require_scalars
from fedlab.scoring.measuring import require_possible_rows
from fedlab.setup import Setup
from fedlab.support.errors import RunError, listing
from fedlab.tasks.totals import Totals

log = logging.getLogger(__name__)
LATE = "no reply before the deadline"
_COUNTED = ("correct", "baseline_correct", "robust", "blind", "signs")  # scores that count samples
NOT_FINITE = "NaN or infinity in the result"


class Diverged(RunError):
    """A run that stopped because its numbers were no longer finite."""


@dataclass(frozen=True)
class Request:
    kind: str  # "train", "evaluate", "inspect", "picture" or "keep"
    round: int
    clients: Clients
    content: Callable[[Clients], Broadcast]  # for any stack of those clients
    quorum: int = 1
    screen: Callable[[Replies], None] = lambda _: None  # raises Refused
    dropped: int = 0  # sampled clients that a simulated fault keeps away
    # Weights that the replies' plain mean replaces. An engine may then sum each stack early.
    averaged: Tensors | None = None
    together: bool = False  # whether a second stack would cost more calls than its core saves


class RoundStats:
    """Counts an exchange's bytes, screens its replies, and keeps their scalars."""

    def __init__(self, request: Request, setup: Setup) -> None:
        self.request = request
        self.bytes_up = self.bytes_down = 0
        self.failures: dict[int, str] = {}
        self.rounds_spent: dict[int, int] = {}  # by real nodes' own accounts, under privacy=records
        self.totals = setup.task.totals() if request.kind == "evaluate" else Totals()
        self.setup = setup
        if request.kind == "evaluate" and setup.config.eval.unseen_clients:
            seen = torch.from_numpy(np.isin(np.arange(len(setup.clients)), setup.participants))
            parts = {"seen_": seen, "unseen_": ~seen}
            self.totals.parts = {name: (mask, setup.task.totals()) for name, mask in parts.items()}

    def fail(self, clients: Iterable[int], reason: str) -> None:
        self.failures |= {int(client): reason for client in clients}

    def screen(self, replies: Replies) -> None:
        """Raises Refused if a reply has an impossible count or the wrong layout."""
        _require_possible_counts(self.request.kind, replies, self.setup.sizes)
        self.totals.screen(replies)
        if self.request.kind == "evaluate":
            require_possible_rows(self.setup.task.measures, replies, self.setup.task.layout.outputs)
        self.request.screen(replies)

    def admit(self, replies: Replies, finite: Tensor) -> Replies:
        """The replies that may reach the strategy."""
        if not finite.all():
            self.fail(replies.clients[~finite.numpy()], NOT_FINITE)
            replies = replies.only(finite)
        self.totals.add(replies)
        return replies

    def causes(self) -> str:
        by_reason = defaultdict(list)
        for client, reason in sorted(self.failures.items()):
            by_reason[reason].append(self.setup.clients[client])
        return "; ".join(
            f"client{'s' * (len(names) > 1)} {listing(names)}: {reason}"
            for reason, names in list(by_reason.items())[:5]
        )

    def failure(self, text: str) -> RunError:
        """Return the error that ends the run, which is `Diverged` if a client has diverged."""
        if NOT_FINITE in self.failures.values():
            return Diverged(f"{text} Try a smaller step, such as a lower train.lr.")
        return RunError(text)

    def close(self) -> None:
        """Names the clients that failed, and stops the run if too few are left."""
        where, causes = f"Round {self.request.round}, {self.request.kind}", self.causes()
        quorum = self.request.quorum
        usable = len(self.request.clients) - len(self.failures)
        if usable < quorum:
            text = f"{where}: {usable} usable replies, {quorum} needed ({causes})."
            if (
                usable
                and NOT_FINITE not in self.failures.values()
                and self.setup.config.round.quorum is None
                and quorum < len(self.request.clients)
            ):
                text += " To go on with fewer than a majority, set round.quorum."
            raise self.failure(text)
        if self.failures:
            log.warning("%s: left out %s", where, causes)

    def covers(self, split: str) -> bool:
        """Return whether the accepted replies rest on all of a split's samples."""
        sizes = self.setup.sizes.get(split)
        if sizes is None:
            return True
        if f"{split}/samples" in self.totals.names:  # a real node may keep a small split's scores
            return bool(self.totals.scalar(f"{split}/samples").sum() == sizes.sum())
        return not sizes[list(self.failures)].any()


def _require_possible_counts(kind: str, replies: Replies, sizes: dict[str, Clients]) -> None:
    """No client can have used more samples than it holds, or scored others than its own."""
    require_scalars(replies, "num-examples")
    held = {split: counts[replies.clients] for split, counts in sizes.items()}
    usable = [n for split, n in held.items() if (split in ("test", "val")) == (kind != "train")]
    _require_count("num-examples", replies.examples, 0, np.maximum.reduce(usable))
    for name, values in replies.scalars.items():
        split, _, score = name.partition("/")
        if split in held and score == "samples":
            _require_count(name, values, held[split], held[split])
        elif split in held:
            require_scalars(replies, f"{split}/samples")
            if score in _COUNTED:
                _require_count(name, values, 0, held[split])
        elif split in ("total", "peak") and score in RESERVED_METRICS:
            raise Refused(f"{name} would replace one of the server's metrics")
        elif split == "peak" and f"total/{score}" in replies.scalars:
            raise Refused(f"{name} and total/{score} would be the same metric")


def _require_count(name: str, values: Tensor, low: Clients | int, high: Clients) -> None:
    counts = values.numpy(force=True).astype(np.float64)
    if (wrong := np.minimum(np.maximum(np.rint(counts), low), high) != counts).any():
        place = wrong.argmax()
        raise Refused(f"{name}={counts[place]:g} is impossible with {high[place]} samples")
