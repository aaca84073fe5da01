"""Who gets which sample. Each function returns an owner per sample, or -1 for nobody."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fedlab.readers.dataset import Indices
from fedlab.support.errors import InputError

_DIRICHLET_DRAWS = 20
_MOST_FOR_A_DIRECTION, _POWER_STEPS = 5000, 50
_MOST_MOVED = 0.05  # a split that needs more samples moved is no longer the one asked for


def iid(samples: int, clients: int, rng: Generator) -> Indices:
    """Random shares whose sizes differ by at most one."""
    return rng.permutation(np.arange(samples) % clients)


def dirichlet(
    labels: Indices, clients: int, alpha: float, min_size: int, rng: Generator
) -> tuple[Indices, int]:
    """Each class is shared out by its own Dirichlet draw. Also returns the samples moved.

    If no draw gives every client `min_size` samples, the closest is topped up from the largest
    clients.
    """
    totals = np.bincount(labels)
    best, shortfall = np.empty(0, np.int64), len(labels) * min_size * clients
    for _ in range(_DIRICHLET_DRAWS):
        counts = apportion(totals, rng.dirichlet(np.full(clients, alpha), len(totals)), rng)
        missing = int(np.maximum(min_size - counts.sum(0), 0).sum())
        if missing < shortfall:
            best, shortfall = counts, missing
        if not shortfall:
            break
    if clients * min_size > len(labels) or shortfall > _MOST_MOVED * len(labels):
        raise InputError(
            f"No Dirichlet split with partition.alpha={alpha:g} gives each of {clients} clients "
            f"at least partition.min_size={min_size} of the {len(labels)} training samples. "
            "Raise alpha, or lower clients or min_size."
        )
    _top_up(best, min_size)
    return deal(labels, best, rng), shortfall


def by_classes(labels: Indices, clients: int, per_client: int, rng: Generator) -> Indices:
    """Each client holds exactly `per_client` classes, and classes have equally many holders."""
    totals = np.bincount(labels)
    present = np.flatnonzero(totals)
    if per_client > len(present):
        raise InputError(
            f"partition.per_client={per_client} is more than the {len(present)} classes in the "
            "training data."
        )
    holds = np.zeros((len(totals), clients))
    holders = np.zeros(len(totals), np.int64)
    for client in range(clients):
        full = holders[present] >= totals[present]  # no sample left for a further holder
        least_held = np.lexsort((rng.random(len(present)), holders[present], full))
        chosen = present[least_held[:per_client]]
        holds[chosen, client] = 1
        holders[chosen] += 1
    if (holders > totals).any():
        raise InputError(
            f"The {len(labels)} training samples cannot give each of {clients} clients "
            f"partition.per_client={per_client} classes. Lower either."
        )
    return deal(labels, apportion(totals, holds, rng), rng)


def by_quantity(samples: int, clients: int, alpha: float, min_size: int, rng: Generator) -> Indices:
    """Each client gets `min_size` random samples, and a Dirichlet draw shares out the rest."""
    if (spare := samples - clients * min_size) < 0:
        raise InputError(
            f"The {samples} training samples cannot give each of {clients} clients "
            f"partition.min_size={min_size}. Lower either."
        )
    sizes = min_size + apportion(np.array([spare]), rng.dirichlet(np.full(clients, alpha), 1), rng)
    return deal(np.zeros(samples, np.int64), sizes, rng)


def by_features(
    splits: list[tuple[NDArray[Any], Indices]], clients: int, strength: float, rng: Generator
) -> list[Indices]:
    """Cuts each class into equal slices along the direction in which classes vary most inside.

    So p(x | y) differs between clients and p(y) does not. The first split sets the direction.
    """
    x, labels = splits[0]
    rows = rng.permutation(len(x))[:_MOST_FOR_A_DIRECTION]
    sample, labels = x[rows].reshape(len(rows), -1).astype(np.float64), labels[rows]
    known = np.ma.masked_invalid(sample)
    mean, spread = known.mean(0).filled(0), known.std(0).filled(0) + 1e-12
    spread = np.maximum(spread, spread.mean()) if x.ndim > 2 else spread  # pixels share a unit
    sample = np.nan_to_num((sample - mean) / spread)
    for label in np.unique(labels):
        sample[labels == label] -= sample[labels == label].mean(0)
    direction = rng.standard_normal(sample.shape[1])
    for _ in range(_POWER_STEPS):
        direction = sample.T @ (sample @ direction)
        direction /= np.linalg.norm(direction) or 1
    weights = direction / spread / ((sample @ direction).std() or 1)
    owners = []
    for x, labels in splits:
        blocks = np.array_split(x.reshape(len(x), len(mean)), 1 + len(x) // _MOST_FOR_A_DIRECTION)
        places = np.concatenate([np.nan_to_num(block - mean) @ weights for block in blocks])
        keys = strength * places + np.sqrt(1 - strength**2) * rng.standard_normal(len(x))
        totals = np.bincount(labels)
        shares = (ranks(labels, keys) + rng.random(len(totals))[labels]) / totals[labels]
        owners.append((shares * clients).astype(np.int64))
    return owners


def following(labels: Indices, train_counts: Indices, rng: Generator) -> Indices:
    """Held-out samples, shared out like the training samples, counted as [classes, clients].

    A class that nobody trains on follows the clients' sizes, so that it still counts in a score.
    """
    shares = np.where(train_counts.any(1, keepdims=True), train_counts, train_counts.sum(0))
    totals = np.bincount(labels, minlength=len(shares))
    return deal(labels, apportion(totals, shares.astype(float), rng), rng)


def ranks(owners: Indices, keys: NDArray[Any]) -> Indices:
    """Each sample's place among its owner's, in the order of `keys`."""
    sizes, order = np.bincount(owners), np.lexsort((keys, owners))
    rank = np.empty_like(order)
    rank[order] = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return rank


def apportion(totals: Indices, shares: NDArray[np.float64], rng: Generator) -> Indices:
    """Splits each total over its row of `shares`, each part within one of its exact value.

    Rounding by a random offset is unbiased, so no client is favoured by its position.
    """
    reached = np.cumsum(shares, axis=1)
    reached /= np.maximum(reached[:, -1:], np.finfo(float).tiny)
    reached *= totals[:, None]
    reached += rng.uniform(1e-6, 1 - 1e-6, (len(totals), 1))
    edges = reached.astype(np.int64)
    del reached  # a million clients make each of these large
    return np.diff(edges, axis=1, prepend=0)


def deal(labels: Indices, counts: Indices, rng: Generator) -> Indices:
    """Gives client c `counts[k, c]` random samples of class k."""
    owners = np.full(len(labels), -1)
    for label, row in enumerate(counts):
        members = rng.permutation(np.flatnonzero(labels == label))
        owners[members[: row.sum()]] = np.repeat(np.arange(len(row)), row)
    return owners


def _top_up(counts: Indices, min_size: int) -> None:
    sizes = counts.sum(0)
    for client in np.flatnonzero(sizes < min_size):
        while sizes[client] < min_size:
            donor = sizes.argmax()
            label = counts[:, donor].argmax()
            moved = min(min_size - sizes[client], sizes[donor] - min_size, counts[label, donor])
            counts[label, [donor, client]] += (-moved, moved)
            sizes[[donor, client]] += (-moved, moved)
