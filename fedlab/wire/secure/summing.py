"""The server's side of SecAgg+. It passes messages on, adds the uploads, and removes the masks."""

import secrets
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fedlab.core import mapped
from fedlab.wire.secure import party
from fedlab.wire.secure.party import Keys, Words

Step = Literal["share", "mask", "unmask"]
# Puts a question to each client, and yields the answers of those that pass a check.
Ask = Callable[[Step, dict[int, Any], Callable[[int, Any], None]], Iterator[tuple[int, Any]]]


class Unfinished(Exception):
    """A sum that cannot be unmasked. The message says why."""


def secure_sum(
    keys: Mapping[int, Keys],
    size: int,
    ask: Ask,
    *,
    cohort: int,
    threshold: int,
    neighbours: int,
    quorum: int = 0,
    required: Collection[int] = (),
) -> tuple[Words, list[int]]:
    """Return the sum of `size` words, and the clients in it.

    It is unmasked only if it holds a `quorum` of clients, and all that are `required`.
    """

    def require(clients: Collection[int], did: str) -> None:
        if len(clients) < max(threshold, quorum) or set(required) - set(clients):
            raise Unfinished(f"{len(clients)} of {cohort} clients {did}")

    def has_letters(client: int, letters: Any) -> None:
        _require_texts(letters, circles[client], 120)

    def has_words(_: int, words: Any) -> None:
        if (words.dtype, words.shape) != (np.uint64, (size,)):
            raise ValueError("its masked upload has the wrong size or type")

    def has_shares(client: int, shares: Any) -> None:
        _require_texts(shares, inboxes[client], 2 * party.SECRET_BYTES)

    require(keys, "gave their keys")
    circles = _circles(sorted(keys), neighbours)
    questions = {c: {other: keys[other].model_dump() for other in circles[c]} for c in circles}
    letters = dict(ask("share", questions, has_letters))
    require(letters, "dealt their shares")

    inboxes = {c: {s: letters[s][c] for s in circles[c] if s in letters} for c in letters}
    total, survivors = np.zeros(size, np.uint64), []
    for client, words in ask("mask", inboxes, has_words):
        for part in mapped.chunks(size):
            total[part] += words[part]
        survivors.append(client)
    require(survivors, "sent their masked uploads")
    if not _are_connected(survivors, circles):  # each part's own sum would show
        raise Unfinished("the clients that are left fall into groups without common neighbours")

    quorum, required = 0, ()  # whoever leaves from now on is in the sum all the same
    revealed = dict(ask("unmask", dict.fromkeys(survivors, survivors), has_shares))
    require(revealed, "helped to unmask it")
    for dealer in letters:
        circle, is_in = circles[dealer], dealer in survivors
        shares = [(n, revealed[c][dealer]) for n, c in enumerate(circle, 1) if c in revealed]
        if len(shares) < (needed := party.shares_needed(threshold, cohort, len(circle))):
            raise Unfinished("too few neighbours of one client are left")
        points = [(n, bytes.fromhex(share)) for n, share in shares[:needed]]
        secret = Shamir.combine(points, ssss=False).hex()
        shown = party.digest_of(secret) if is_in else party.public_key(secret)
        if shown != (keys[dealer].seed if is_in else keys[dealer].mask):
            raise Unfinished("a client revealed a wrong share")
        if is_in:
            party.add_mask(total, bytes.fromhex(secret), -1)
        for other in () if is_in else set(circle).intersection(survivors):
            party.add_mask(
                total, party.agreed(secret, keys[other].mask), 1 if dealer > other else -1
            )
    return total, survivors


def _circles(clients: list[int], neighbours: int) -> dict[int, list[int]]:
    """Return each client with its nearest on a ring in random order, which is Harary's graph."""
    if len(clients) <= neighbours + 1:
        return dict.fromkeys(clients, clients)
    ring, reach = secrets.SystemRandom().sample(clients, len(clients)), neighbours // 2
    near = {
        client: sorted(ring[(place + step) % len(ring)] for step in range(-reach, reach + 1))
        for place, client in enumerate(ring)
    }
    return dict(sorted(near.items()))


def _are_connected(clients: list[int], circles: dict[int, list[int]]) -> bool:
    places = {client: place for place, client in enumerate(clients)}
    ends = np.array([(places[a], places[b]) for a in clients for b in circles[a] if b in places]).T
    return bool(connected_components(coo_array((np.ones(ends.shape[1]), tuple(ends))))[0] == 1)


def _require_texts(found: Any, clients: Collection[int], length: int) -> None:
    if set(found) != set(clients) or any(
        len(bytes.fromhex(t).hex()) != length for t in found.values()
    ):
        raise ValueError("its shares have the wrong number or length")
