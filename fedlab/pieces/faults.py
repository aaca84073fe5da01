"""Simulated faults: clients that drop out of a round, and clients whose updates are wrong."""

import numpy as np
import torch

from fedlab.payload import Clients, Tensors
from fedlab.pieces.vectors import moved, updates
from fedlab.randomness import Stream
from fedlab.setup import Setup
from fedlab.training.cohort import Cohort


def staying(setup: Setup, server_round: int, clients: Clients) -> Clients:
    if not (dropout := setup.config.faults.dropout):
        return clients
    keys = Stream.of(setup.config.seed, server_round, clients).child("dropout").keys
    return clients[keys / 2.0**64 >= dropout]


def faulty_clients(setup: Setup) -> Clients:
    """The same ones in every round, and for every method with this seed."""
    if not (count := setup.config.faults.clients):
        return np.empty(0, np.int64)
    keys = Stream.of(setup.config.seed).child("faulty").bits(len(setup.clients))[0]
    return np.sort(np.argsort(keys)[:count])


def corrupt(
    setup: Setup, faulty: Clients, cohort: Cohort, arrays: Tensors, start: Tensors
) -> Tensors:
    if not (chosen := np.isin(cohort.clients, faulty)).any():
        return arrays
    options, steps = setup.config.faults, updates(arrays, start)
    wrong = (
        -steps
        if options.kind == "flip"
        else cohort.rng.child("fault").normal([steps.shape[1]], steps)
    )
    rows, result = torch.from_numpy(chosen).to(steps.device), dict(arrays)
    for name, values in moved(start, options.scale * wrong[rows]).items():
        result[name] = arrays[name].index_put((rows,), values)
    return result
