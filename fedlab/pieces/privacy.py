"""Client-level differential privacy with a trusted server (McMahan et al., 2018).

    each client is sampled with probability q, on its own
    w <- w + (sum_i clip(w_i - w, C) + N(0, z^2 C^2 I)) / (q n)

The denominator is the expected cohort, so one client changes the sum by at most C whoever comes.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.config.schema import Inside, NonNegative, Positive
from fedlab.core.metrics import Metrics
from fedlab.core.payload import Clients, Replies, Tensors
from fedlab.models.architecture import Architecture
from fedlab.pieces.base import Aggregator, Piece, Weigh
from fedlab.pieces.vectors import moved, trained_part, updates
from fedlab.setup import Setup
from fedlab.support.errors import InputError

_SMALL_POPULATION = 10_000
_ORDERS = [*(1 + k / 10 for k in range(1, 100)), *range(11, 64), 128, 256, 512]  # Renyi's


class ClientPrivacy(Piece):
    libraries = ("opacus",)

    clip: Positive
    noise: NonNegative
    delta: Inside
    seeded: bool

    def aggregator(self, setup: Setup, averaged: Architecture) -> Aggregator:
        config = setup.config
        if config.aggregator.name != "mean":
            raise InputError(
                f"The noise of privacy={self.name} is scaled for a sum, and "
                f"aggregator={config.aggregator.name} can depend more on one client. Choose "
                "one of them."
            )
        if (config.round.quorum or 0) > 1:
            raise InputError(
                "Under privacy a round may have no client at all: leave out round.quorum."
            )
        return PrivateMean(setup, self, averaged)

    def notes(self, setup: Setup) -> list[str]:
        clients = len(setup.clients)
        if not self.noise:
            return ["privacy.noise=0 only clips, and gives no privacy."]
        notes = [
            f"epsilon holds at delta={self.delta:g} for the shared weights alone. Scores, "
            "losses, byte counts and personal models are not private."
        ]
        if self.seeded:
            notes.append("privacy.seeded is a simulation: whoever knows the seed knows the noise.")
        if self.delta * clients >= 1:
            notes.append(f"privacy.delta should be well below 1/{clients} to mean anything.")
        if setup.config.method.name == "custom":
            notes.append("epsilon holds only if your method reads the replies by `average` alone.")
        return notes


class PrivateMean(Aggregator):
    hides_absence = True

    def __init__(self, setup: Setup, options: ClientPrivacy, averaged: Architecture) -> None:
        super().__init__()
        self._options, self._rate, self._averaged = options, setup.config.fraction, averaged
        self._clients, self._participants = len(setup.clients), len(setup.participants)
        is_small = self._clients <= _SMALL_POPULATION or self._rate > 0.5
        self._draws_for_all = is_small or setup.config.protocol == 1
        seeded = hashlib.sha256(f"privacy {setup.config.seed}".encode()).digest()
        # Never stored: whoever has the secret can remove the noise. A resume draws a new one.
        self.secret = seeded if options.seeded else secrets.token_bytes(32)
        self.repeated = 0  # rounds whose weights were given out, and that a resume then discarded

    def sample(self, server_round: int) -> Clients:
        purpose, rate = f"cohort {server_round}", self._rate
        if self._draws_for_all:
            return np.flatnonzero(self._uniform(purpose, self._clients) < rate)
        # The gaps between chosen clients are geometric, so the cost follows the cohort.
        count = int(rate * self._clients) + 1
        while True:  # a longer draw starts with the shorter one
            gaps = np.floor(np.log(self._uniform(purpose, count := 2 * count)) / np.log1p(-rate))
            if (chosen := (gaps + 1).cumsum() - 1)[-1] >= self._clients:
                return chosen[chosen < self._clients].astype(np.int64)

    def combine(
        self, replies: Iterable[Replies], current: Tensors, weigh: Weigh | None, server_round: int
    ) -> Tensors:
        """Only trained weights and batch statistics change. A counter would reveal a size."""
        architecture = self._averaged
        statistics = {n for n in architecture.moving if n.endswith(("running_mean", "running_var"))}
        start = trained_part(current, architecture) | {
            name: weight for name, weight in current.items() if name in statistics
        }
        size, bound = sum(weight.numel() for weight in start.values()), self._options.clip
        total = next(iter(start.values())).new_zeros(size, dtype=torch.float64)
        senders: list[int] = []
        for stack in replies:
            steps = updates(stack.arrays, start).double().nan_to_num()
            total += (bound / steps.norm(dim=1).clamp(min=bound)) @ steps
            senders += stack.clients.tolist()
        # A seeded round that is repeated with other survivors must not reuse its noise.
        draws = self._uniform(f"noise {server_round} {sorted(senders)}", size)
        total += (
            self._options.noise * bound * torch.special.ndtri(torch.from_numpy(draws)).to(total)
        )
        new = moved(start, total / (self._rate * self._participants))
        for name in (name for name in new if name.endswith("running_var")):
            new[name] = new[name].maximum(current[name] / 2)  # noise can make it negative
        return current | new

    def metrics(self, rounds: int) -> Metrics:
        """Return epsilon, by Opacus's Renyi accountant for the sampled Gaussian mechanism."""
        if not self._options.noise:
            return {}
        rdp = self._per_round * (rounds + self.repeated)
        epsilon, _ = _accountant().get_privacy_spent(
            orders=_ORDERS, rdp=rdp, delta=self._options.delta
        )
        repeated = {"repeated_rounds": self.repeated} if self.repeated else {}
        return {"epsilon": max(0.0, float(epsilon)), **repeated}

    @cached_property
    def _per_round(self) -> NDArray[np.float64]:
        return _accountant().compute_rdp(
            q=self._rate, noise_multiplier=self._options.noise, steps=1, orders=_ORDERS
        )

    def _uniform(self, purpose: str, count: int) -> NDArray[np.float64]:
        """On (0, 1), from SHAKE-256: our ordinary streams could be inverted."""
        key = self.secret + purpose.encode()
        words = np.frombuffer(hashlib.shake_256(key).digest(8 * count), "<u8")
        return ((words >> np.uint64(12)) + 0.5) * 2.0**-52


def _accountant() -> Any:
    handlers = logging.root.handlers[:]
    from opacus.accountants.analysis import rdp

    logging.root.handlers[:] = handlers  # importing Opacus sets up logging for the whole process
    return rdp
