"""The scalars and rows of a round's accepted replies, from which its metrics are pooled."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.core.payload import Clients, Replies
from fedlab.scoring.measure import Reports
from fedlab.scoring.measuring import LABEL_SHARES, PERSONAL


class Totals:
    def __init__(self) -> None:
        self._accepted: list[Replies] = []
        # Totals of some of the clients, by the prefix of their scores, with a mask over all.
        self.parts: dict[str, tuple[Tensor, Totals]] = {}

    def screen(self, replies: Replies) -> None:
        """Raise Refused for replies that `add` could not take."""

    def add(self, replies: Replies) -> None:
        rows = {n: v for n, v in replies.ragged.items() if n.startswith(("test/", "val/"))}
        shares = {name: value for name, value in replies.arrays.items() if name == LABEL_SHARES}
        self._accepted.append(Replies(replies.clients, shares, rows, replies.scalars))
        for members, part in self.parts.values():
            part.add(replies.only(members[replies.clients]))

    def reports(self, name: str) -> Reports:
        """Return the rows of this name, of the clients that sent any, in client order."""
        rows, shares = dict[int, Any](), dict[int, Any]()
        for replies in (each for each in self._accepted if name in each.ragged):
            sent, clients = replies.ragged[name], replies.clients.tolist()
            rows |= zip(
                clients, np.split(sent.rows.numpy(force=True), sent.counts.cumsum(0).tolist())
            )
            if LABEL_SHARES in replies.arrays:
                shares |= zip(clients, replies.arrays[LABEL_SHARES].numpy(force=True))
        by_client = {client: own for client, own in sorted(rows.items()) if len(own)}
        return Reports(by_client, bool(self.scalar(PERSONAL).any()), shares)

    @property
    def names(self) -> list[str]:
        return sorted({name for replies in self._accepted for name in replies.scalars})

    def scalar(self, name: str) -> Tensor:
        """Return each accepted reply's value in client order, and zero where a reply lacks it."""
        return torch.from_numpy(self.numbers(name))

    def numbers(self, name: str) -> NDArray[np.float64]:
        """The same as an array."""
        if not self._accepted:
            return np.zeros(0)
        parts = [
            r.scalars[name].numpy(force=True) if name in r.scalars else 0.0 * r.clients
            for r in self._accepted
        ]
        return np.concatenate(parts, dtype=np.float64)[self._clients().argsort()]

    def means(self, split: str) -> dict[str, float]:
        """Return each sum that was sent for a split, divided by the number of its samples."""
        samples = self.scalar(f"{split}/samples").sum()
        return {
            name.removeprefix(f"{split}/"): float(self.scalar(name).sum() / samples)
            for name in self.names
            if name.startswith(f"{split}/")
        }

    def by_client(self, name: str, clients: int) -> list[float | None]:
        """Return each client's sum per test sample, or None if it has none or did not answer."""
        means: list[float | None] = [None] * clients
        sums = zip(self.scalar(name).tolist(), self.scalar("test/samples").tolist())
        for client, (total, samples) in zip(np.sort(self._clients()), sums):
            if samples:
                means[client] = total / samples
        return means

    def senders(self, name: str) -> set[int]:
        """Return the clients whose replies hold this scalar."""
        return {c for each in self._accepted if name in each.scalars for c in each.clients.tolist()}

    def _clients(self) -> Clients:
        return np.concatenate([replies.clients for replies in self._accepted])
