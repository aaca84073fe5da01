"""Client-level differential privacy with a trusted server (McMahan et al., 2018).

    each client is sampled with probability q, on its own
    w <- w + (sum_i clip(w_i - w, C) + N(0, z^2 C^2 I)) / (q n)

The denominator is the expected cohort, so one client changes the sum by at most C whoever comes.

C may follow a quantile gamma of the norms (Andrew et al., 2021). With b the noisy share of updates
that were not clipped, C <- C exp(-eta (b - gamma)). The count's noise s is paid for by raising
that of the sum to (z^-2 - (2 s)^-2)^(-1/2), so the round still spends what z does.
"""

import hashlib
import math
import secrets
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from fedlab.config.schema import Inside, NonNegative, Positive
from fedlab.core import accounting
from fedlab.core.accounting import Steps
from fedlab.core.metrics import Metrics
from fedlab.core.payload import Clients, Replies, Tensors
from fedlab.models.architecture import Architecture
from fedlab.pieces.base import Aggregator, Piece, Weigh
from fedlab.pieces.vectors import moved, trained_part, updates
from fedlab.setup import Setup
from fedlab.support.errors import InputError

_SMALL_POPULATION = 10_000


class ClientPrivacy(Piece):
    libraries = ("opacus",)

    clip: Positive
    noise: NonNegative
    delta: Inside
    seeded: bool
    quantile: Inside | None
    clip_rate: NonNegative
    count_noise: NonNegative | None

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
        if self.count_noise is not None and self.noise and 2 * self.count_noise <= self.noise:
            raise InputError("privacy.count_noise should be more than half of privacy.noise.")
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
        self._rounds, self._is_tight = setup.config.rounds, setup.config.protocol > 1
        self._noise, self._count_noise = options.noise, options.count_noise
        if options.quantile:
            self.state["clip"] = torch.tensor(options.clip, dtype=torch.float64)
            if self._count_noise is None:  # the paper's m / 20 is too little for a small cohort
                self._count_noise = max(self._rate * self._participants / 20, options.noise)
                self._count_noise *= bool(options.noise)
            if options.noise:
                self._noise = (options.noise**-2 - (2 * self._count_noise) ** -2) ** -0.5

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
        size = sum(weight.numel() for weight in start.values())
        bound, unclipped = float(self.state.get("clip", self._options.clip)), 0.0
        total = next(iter(start.values())).new_zeros(size, dtype=torch.float64)
        senders: list[int] = []
        for stack in replies:
            steps = updates(stack.arrays, start).double().nan_to_num()
            total += (bound / (norms := steps.norm(dim=1)).clamp(min=bound)) @ steps
            unclipped += float((norms <= bound).sum() - len(norms) / 2) if self.state else 0
            senders += stack.clients.tolist()
        # A seeded round that is repeated with other survivors must not reuse its noise.
        draws = self._uniform(f"noise {server_round} {sorted(senders)}", size + 1)
        normal, expected = (
            torch.special.ndtri(torch.from_numpy(draws)),
            self._rate * self._participants,
        )
        total += self._noise * bound * normal[:size].to(total)
        if quantile := self._options.quantile:
            share = 0.5 + (unclipped + (self._count_noise or 0) * float(normal[size])) / expected
            self.state["clip"] = self.state["clip"] * math.exp(
                -self._options.clip_rate * (share - quantile)
            )
        new = moved(start, total / expected)
        for name in (name for name in new if name.endswith("running_var")):
            new[name] = new[name].maximum(current[name] / 2)  # noise can make it negative
        return current | new

    def metrics(self, rounds: int) -> Metrics:
        metrics: Metrics = {"clip": float(self.state["clip"])} if self.state else {}
        if not (noise := self._options.noise):
            return metrics
        done, delta = Steps(noise, self._rate, rounds + self.repeated), self._options.delta
        metrics["epsilon"] = accounting.renyi_epsilon([done], delta)
        if self._is_tight:  # the tight bound is slow, so it is taken for the whole run, once
            whole = done._replace(number=max(rounds, self._rounds) + self.repeated)
            metrics["epsilon"] = min(metrics["epsilon"], accounting.epsilon((whole,), delta))
        return metrics | ({"repeated_rounds": self.repeated} if self.repeated else {})

    def _uniform(self, purpose: str, count: int) -> NDArray[np.float64]:
        """On (0, 1), from SHAKE-256: our ordinary streams could be inverted."""
        key = self.secret + purpose.encode()
        words = np.frombuffer(hashlib.shake_256(key).digest(8 * count), "<u8")
        return ((words >> np.uint64(12)) + 0.5) * 2.0**-52
