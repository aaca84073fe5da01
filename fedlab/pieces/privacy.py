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

from fedlab.config.schema import ClientPrivacy
from fedlab.metrics import Metrics
from fedlab.models.architecture import Architecture
from fedlab.payload import Clients, Replies, Tensors
from fedlab.pieces.vectors import moved, trained_part, updates
from fedlab.setup import Setup

_ORDERS = [*(1 + k / 10 for k in range(1, 100)), *range(11, 64), 128, 256, 512]  # Renyi's


class Privacy:
    def __init__(self, setup: Setup, options: ClientPrivacy) -> None:
        self._options, self._rate = options, setup.config.fraction
        self._clients = len(setup.clients)
        seeded = hashlib.sha256(f"privacy {setup.config.seed}".encode()).digest()
        secret = seeded if options.seeded else secrets.token_bytes(32)
        self.state = {"secret": torch.tensor(list(secret), dtype=torch.uint8)}

    def sample(self, server_round: int) -> Clients:
        return np.flatnonzero(self._uniform(f"cohort {server_round}", self._clients) < self._rate)

    def mean(
        self,
        replies: Iterable[Replies],
        current: Tensors,
        architecture: Architecture,
        server_round: int,
    ) -> Tensors:
        """Only trained weights and batch statistics change. A counter would reveal a size."""
        statistics = {n for n in architecture.moving if n.endswith(("running_mean", "running_var"))}
        start = trained_part(current, architecture) | {
            name: weight for name, weight in current.items() if name in statistics
        }
        size, bound = sum(weight.numel() for weight in start.values()), self._options.clip
        total, senders = (
            next(iter(start.values())).new_zeros(size, dtype=torch.float64),
            list[int](),
        )
        for stack in replies:
            steps = updates(stack.arrays, start).double().nan_to_num()
            total += (bound / steps.norm(dim=1).clamp(min=bound)) @ steps
            senders += stack.clients.tolist()
        # A round that is repeated with other survivors must not reuse its noise.
        draws = self._uniform(f"noise {server_round} {sorted(senders)}", size)
        total += (
            self._options.noise * bound * torch.special.ndtri(torch.from_numpy(draws)).to(total)
        )
        new = moved(start, total / (self._rate * self._clients))
        for name in (name for name in new if name.endswith("running_var")):
            new[name] = new[name].maximum(current[name] / 2)  # noise can make it negative
        return current | new

    def spent(self, rounds: int) -> Metrics:
        """By Opacus's Renyi accountant for the sampled Gaussian mechanism."""
        if not self._options.noise:
            return {}
        rdp = self._per_round * rounds
        epsilon, _ = _accountant().get_privacy_spent(
            orders=_ORDERS, rdp=rdp, delta=self._options.delta
        )
        return {"epsilon": max(0.0, float(epsilon))}

    def notes(self) -> list[str]:
        options = self._options
        if not options.noise:
            return ["privacy.noise=0 only clips, and gives no privacy."]
        notes = [
            f"epsilon holds at delta={options.delta:g} for the shared weights alone. Scores, "
            "losses, byte counts, preprocessing and the checkpoint are not private."
        ]
        if options.seeded:
            notes.append("privacy.seeded is a simulation: whoever knows the seed knows the noise.")
        if options.delta * self._clients >= 1:
            notes.append(f"privacy.delta should be well below 1/{self._clients} to mean anything.")
        return notes

    @cached_property
    def _per_round(self) -> NDArray[np.float64]:
        return _accountant().compute_rdp(
            q=self._rate, noise_multiplier=self._options.noise, steps=1, orders=_ORDERS
        )

    def _uniform(self, purpose: str, count: int) -> NDArray[np.float64]:
        """On (0, 1), from SHAKE-256: our ordinary streams could be inverted."""
        key = bytes(self.state["secret"].tolist()) + purpose.encode()
        words = np.frombuffer(hashlib.shake_256(key).digest(8 * count), "<u8")
        return ((words >> np.uint64(12)) + 0.5) * 2.0**-52


def _accountant() -> Any:
    handlers = logging.root.handlers[:]
    from opacus.accountants.analysis import rdp

    logging.root.handlers[:] = handlers  # importing Opacus sets up logging for the whole process
    return rdp
