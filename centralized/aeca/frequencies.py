"""How rare each token is in a reference corpus."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from centralized.language import LanguageModel
from fedlab.core import saving
from fedlab.support.errors import InputError

_KIND = "table of token frequencies"


def tokenizer_mark(model: LanguageModel) -> str:
    vocabulary = json.dumps(sorted(model.tokenizer.get_vocab().items()))
    return hashlib.sha256(vocabulary.encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class FrequencyTable:
    counts: NDArray[np.int64]  # one for each logit, of which there may be more than tokens
    tokenizer: str  # a checksum of its vocabulary

    @classmethod
    def from_texts(cls, model: Any, texts: Iterable[str]) -> "FrequencyTable":
        """The texts may be a stream. With none, every token is equally rare."""
        if isinstance(texts, str):
            raise InputError("The reference should be a list of texts, not one text or a path.")
        model = LanguageModel.of(model)
        counts = np.zeros(model.vocabulary, np.int64)
        for text in texts:
            np.add.at(counts, np.array(model.plain(text), int), 1)
        return cls(counts, tokenizer_mark(model))

    @property
    def is_uniform(self) -> bool:
        """Whether every token is equally rare, as without a reference."""
        return bool(self.counts.min() == self.counts.max())

    @property
    def information(self) -> NDArray[np.float64]:
        """I(v) = -ln((c(v) + 1) / (sum(c) + |V|))"""
        return -np.log((self.counts + 1) / (self.counts.sum() + len(self.counts)))

    def save(self, path: saving.File) -> None:
        saving.save(path, _KIND, vars(self))

    @classmethod
    def load(cls, path: saving.File) -> "FrequencyTable":
        return cls(**saving.load(path, _KIND))
