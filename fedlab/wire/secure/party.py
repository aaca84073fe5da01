"""A client's side of SecAgg+ (Bonawitz et al., 2017; Bell et al., 2020), for one sum.

    upload_i = x_i + PRG(b_i) + sum over neighbours j of sign(i - j) PRG(s_ij)      (mod 2^64)

s_ij is agreed between i and j, so those masks cancel. Each client deals shares of b_i, and of the
key behind its s_ij, to its neighbours. Of each neighbour it later reveals one share: that of b if
the neighbour's upload is in the sum, and otherwise that of the key. Never both.

Every step may be asked again with the same question, since messages get lost.
"""

import hashlib
import secrets
from typing import Any

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from fedlab.core.disclosure import Refusal
from fedlab.core.secret_stream import SecretStream

Words = NDArray[np.uint64]
SECRET_BYTES, _NONCE_BYTES, _CHUNK = 16, 12, 1 << 16


def _secret() -> str:
    return secrets.token_hex(SECRET_BYTES)


class Keys(BaseModel):
    """What a client publishes. All bytes are in hexadecimal."""

    channel: str = Field(pattern="^[0-9a-f]{64}$")
    mask: str = Field(pattern="^[0-9a-f]{64}$")
    seed: str = Field(pattern="^[0-9a-f]{64}$")  # a hash, by which a wrong share is noticed


class Party(BaseModel):
    client: int
    cohort: int
    threshold: int  # the fewest clients in the sum
    channel_secret: str = Field(default_factory=_secret)
    mask_secret: str = Field(default_factory=_secret)
    seed: str = Field(default_factory=_secret)
    # What the steps have settled so far.
    circle: dict[int, Keys] = {}  # itself and its neighbours
    letters: dict[int, str] = {}  # by recipient
    held: dict[int, str] = {}  # each dealer's two shares
    survivors: list[int] | None = None

    def keys(self) -> Keys:
        channel, mask = map(public_key, (self.channel_secret, self.mask_secret))
        return Keys(channel=channel, mask=mask, seed=digest_of(self.seed))

    def share(self, circle: dict[int, Keys]) -> dict[int, str]:
        """Return a sealed letter with two shares for each client of the circle."""
        if circle.get(self.client) != self.keys() or not 2 <= len(circle) <= self.cohort:
            raise Refusal("The server's list of keys for the secure sum is wrong.")
        self._settle("circle", circle)
        if not self.letters:
            count = shares_needed(self.threshold, self.cohort, len(circle))
            dealt = (
                Shamir.split(count, len(circle), bytes.fromhex(secret), ssss=False)
                for secret in (self.seed, self.mask_secret)
            )
            for other, (_, of_seed), (_, of_key) in zip(sorted(circle), *dealt):
                nonce, route = secrets.token_bytes(_NONCE_BYTES), f"{self.client} {other}".encode()
                sealed = self._channel(other).encrypt(nonce, of_seed + of_key, route)
                self.letters[other] = (nonce + sealed).hex()
        return self.letters

    def masked(self, letters: dict[int, str], words: Words) -> Words:
        """Add the masks to `words` in place. `letters` are by sender."""
        self._require_enough(letters.keys())
        held = {}
        for other, letter in letters.items():
            sealed, route = bytes.fromhex(letter), f"{other} {self.client}".encode()
            opened = self._channel(other).decrypt(
                sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], route
            )
            held[other] = opened.hex()
        self._settle("held", held)
        add_mask(words, bytes.fromhex(self.seed), 1)
        for other in held.keys() - {self.client}:
            pair = agreed(self.mask_secret, self.circle[other].mask)
            add_mask(words, pair, 1 if self.client > other else -1)
        return words

    def unmask(self, survivors: list[int]) -> dict[int, str]:
        if len(set(survivors)) < self.threshold:
            raise Refusal(f"A secure sum needs {self.threshold} clients, and the server has fewer.")
        self._require_enough(self.held.keys() & set(survivors))
        self._settle("survivors", sorted(set(survivors)))
        middle = 2 * SECRET_BYTES
        return {
            other: shares[:middle] if other in survivors else shares[middle:]
            for other, shares in self.held.items()
        }

    def _require_enough(self, present: Any) -> None:
        needed = shares_needed(self.threshold, self.cohort, len(self.circle))
        if self.client not in present or len(present) < needed or present - self.circle.keys():
            raise Refusal(f"A secure sum needs {needed} of this client's circle, itself included.")

    def _settle(self, name: str, value: Any) -> None:
        if getattr(self, name) and getattr(self, name) != value:
            raise Refusal("The server asked for one step of a secure sum in two ways.")
        setattr(self, name, value)

    def _channel(self, other: int) -> AESGCM:
        return AESGCM(agreed(self.channel_secret, self.circle[other].channel))


def shares_needed(threshold: int, cohort: int, circle: int) -> int:
    """Return the threshold within a circle: its share of the cohort's, and at least a majority."""
    return max(circle // 2 + 1, -(-threshold * circle // cohort))


def _private_key(secret: str) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derived(bytes.fromhex(secret), b"key"))


def public_key(secret: str) -> str:
    return _private_key(secret).public_key().public_bytes_raw().hex()


def digest_of(secret: str) -> str:
    return hashlib.sha256(b"commitment" + bytes.fromhex(secret)).hexdigest()


def agreed(secret: str, public: str) -> bytes:
    shared = _private_key(secret).exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(public)))
    return _derived(shared, b"agreement")


def _derived(material: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, None, purpose).derive(material)


def add_mask(words: Words, seed: bytes, sign: int) -> None:
    stream, operation = SecretStream(seed, "mask"), np.add if sign > 0 else np.subtract
    for first in range(0, len(words), _CHUNK):
        part = words[first : first + _CHUNK]
        operation(part, stream.words(len(part)), out=part)
