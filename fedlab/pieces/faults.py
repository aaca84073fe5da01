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
from fedlab.support.images import channels_last
from fedlab.training.poisoning import TRIGGER_SIDE

KEYS_OF = {  # each faults.kind's own
    **dict.fromkeys(("flip", "noise"), ("scale",)),
    "alie": ("z",),
    "ipm": ("epsilon",),
    "backdoor": ("target", "poisoned", "boost"),
}


def staying(setup: Setup, server_round: int, clients: Clients) -> Clients:
    if not (dropout := setup.config.faults.dropout):
        return clients
    keys = Stream.of(setup.config.seed, server_round, clients).child("dropout").keys
    return clients[keys / 2.0**64 >= dropout]


def faulty_clients(setup: Setup) -> Clients:
    """Return the clients that send wrong updates, in every round and method with this seed."""
    return drawn_clients(setup.config.seed, len(setup.clients), setup.config.faults.clients)


@lru_cache(maxsize=8)
def drawn_clients(seed: int, clients: int, count: int) -> Clients:
    return np.sort(np.argsort(Stream.of(seed).child("faulty").bits(clients)[0])[:count])


def check(setup: Setup) -> list[str]:
    """Refuse faults that leave no honest client, and return a note that names the faulty ones."""
    faults = setup.config.faults
    if faults.clients >= len(setup.clients):
        raise InputError(f"faults.clients={faults.clients} leaves no client without a fault.")
    if faults.poisons:
        _require_poisonable(setup)
    names = faults.clients and listing(setup.clients[each] for each in faulty_clients(setup))
    return [f"These clients send wrong updates ({faults.kind}): {names}."] if names else []


def _require_poisonable(setup: Setup) -> None:
    faults, shape = setup.config.faults, setup.architectures[0].input_shape
    kind = f"faults.kind={faults.kind}"
    if setup.task.name != "classification":
        raise InputError(f"{kind} is for classification, and not for {setup.task.name}.")
    if faults.kind != "backdoor":
        return
    sides = shape[:2] if channels_last(shape) else shape[-2:]
    if len(sides) < 2 or min(sides) <= TRIGGER_SIDE:
        raise InputError(
            f"{kind} marks a corner of each image, and a sample has the shape {shape}."
        )
    if faults.target >= len(setup.classes):
        raise InputError(
            f"faults.target={faults.target} should be the place of one of the "
            f"{len(setup.classes)} classes, counted from 0."
        )


def idle_keys(faults: Faults) -> dict[str, str]:
    others = {key for own in KEYS_OF.values() for key in own}
    used = KEYS_OF.get(faults.kind, ())
    idle = dict.fromkeys(others - set(used), f"it is not for faults.kind={faults.kind}")
    if not faults.clients:
        scored = ("kind", "target") * (faults.kind == "backdoor")  # its success with no attacker
        idle |= dict.fromkeys({"kind", *others} - set(scored), "faults.clients is 0")
    return {f"faults.{key}": reason for key, reason in idle.items()}


def corruption(setup: Setup, start: Tensors) -> UploadTransform | None:
    faults = setup.config.faults
    return (
        Corruption(faults, faulty_clients(setup), start)
        if faults.clients and not faults.is_attack
        else None
    )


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
