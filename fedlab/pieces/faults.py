"""Simulated faults: clients that drop out of a round, and clients whose updates are wrong."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from fedlab.config.schema import Faults
from fedlab.core.payload import Clients, Tensors
from fedlab.core.randomness import Stream
from fedlab.pieces.base import UploadTransform
from fedlab.pieces.vectors import moved, updates
from fedlab.setup import Setup
from fedlab.support.errors import InputError, listing


def staying(setup: Setup, server_round: int, clients: Clients) -> Clients:
    if not (dropout := setup.config.faults.dropout):
        return clients
    keys = Stream.of(setup.config.seed, server_round, clients).child("dropout").keys
    return clients[keys / 2.0**64 >= dropout]


def faulty_clients(setup: Setup) -> Clients:
    """Return the clients that send wrong updates, in every round and method with this seed."""
    return _drawn(setup.config.seed, len(setup.clients), setup.config.faults.clients)


@lru_cache(maxsize=8)
def _drawn(seed: int, clients: int, count: int) -> Clients:
    return np.sort(np.argsort(Stream.of(seed).child("faulty").bits(clients)[0])[:count])


def check(setup: Setup) -> list[str]:
    """Refuse faults that leave no honest client, and return a note that names the faulty ones."""
    faults = setup.config.faults
    if faults.clients >= len(setup.clients):
        raise InputError(f"faults.clients={faults.clients} leaves no client without a fault.")
    names = faults.clients and listing(setup.clients[each] for each in faulty_clients(setup))
    return [f"These clients send wrong updates ({faults.kind}): {names}."] if names else []


def corruption(setup: Setup, start: Tensors) -> UploadTransform | None:
    faults = setup.config.faults
    return Corruption(faults, faulty_clients(setup), start) if faults.clients else None


@dataclass(frozen=True)
class Corruption(UploadTransform):
    options: Faults
    faulty: Clients
    start: Tensors

    def encode(self, arrays: Tensors, clients: Clients, rng: Stream) -> Tensors:
        if not (chosen := np.isin(clients, self.faulty)).any():
            return arrays
        steps = updates(arrays, self.start)
        is_flipped = self.options.kind == "flip"
        wrong = -steps if is_flipped else rng.child("fault").normal([steps.shape[1]], steps)
        rows, result = torch.from_numpy(chosen).to(steps.device), dict(arrays)
        for name, values in moved(self.start, self.options.scale * wrong[rows]).items():
            result[name] = arrays[name].index_put((rows,), values)
        return result
