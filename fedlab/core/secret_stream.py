"""Random numbers that nobody can predict without a secret. Our other streams could be inverted."""

import hashlib
import math
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

_ZEROS = memoryview(bytes(1 << 18))


class SecretStream:
    """AES-256 in counter mode, under a key from the secret and the purpose."""

    def __init__(self, secret: bytes, purpose: str) -> None:
        key = hashlib.sha256(secret + purpose.encode()).digest()
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def fill(self, array: NDArray[Any]) -> NDArray[Any]:
        """Overwrite a contiguous array with random bytes."""
        target = array.reshape(-1).view(np.uint8)
        for first in range(0, len(target), len(_ZEROS)):
            part = target[first : first + len(_ZEROS)]
            self._cipher.update_into(_ZEROS[: len(part)], part.data)
        return array

    def words(self, count: int) -> NDArray[np.uint64]:
        return self.fill(np.empty(count, "<u8"))

    def chosen(self, population: int, chance: float) -> NDArray[np.int64]:
        """Take each of `population` numbers with this chance, on its own.

        The gaps between chosen numbers are geometric, so the cost follows the sample.
        """
        if chance >= 1:
            return np.arange(population)
        found = np.array([-1.0])
        while found[-1] < population:
            uniform = ((self.words(int(chance * population) + 32) >> np.uint64(12)) + 0.5) / 2**52
            gaps = np.floor(np.log(uniform) / math.log1p(-chance)) + 1
            found = np.append(found, found[-1] + gaps.cumsum())
        return found[1:][found[1:] < population].astype(np.int64)
