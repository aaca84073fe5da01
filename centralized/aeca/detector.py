"""Scores texts under a model, by all detectors in one pass."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from centralized.aeca import evaluation
from centralized.aeca.frequencies import FrequencyTable, tokenizer_mark
from centralized.aeca.statistics import METHODS, Settings, by_token, scores_of
from centralized.arguments import require
from centralized.language import LanguageModel
from centralized.language.loading import Tokens, fingerprint
from centralized.language.scoring import predictions
from fedlab import saving
from fedlab.config.schema import Count, NonNegative, Positive, Share
from fedlab.errors import InputError, listing, suggest
from fedlab.models.loading import require_room

LEAST_TOKENS, _KIND = 3, "detector of training data"


class Scores(dict[str, NDArray[np.float64]]):
    """Each method's score for each text."""

    tokens: NDArray[np.int64]  # that were read, with any that open a text
    truncated: NDArray[np.bool_]


class Detector:
    """`reference` is texts like the training data, or their `FrequencyTable`.

    A text longer than the model's context is refused, unless `max_length` says where to cut.
    """

    def __init__(
        self,
        model: Any,
        reference: Iterable[str] | FrequencyTable | None = None,
        *,
        lam: float = 1,
        temperature: float = 1,
        k: float = 0.2,
        cap: float = 0.01,
        max_length: int | None = None,
        batch_size: int = 8,
        progress: bool = True,
    ) -> None:
        require(NonNegative, lam=lam)
        require(Positive, temperature=temperature, cap=cap)
        require(Share, k=k)
        require(Count, batch_size=batch_size)
        require(Count | None, max_length=max_length)
        self.model = LanguageModel.of(model)
        self.settings = Settings(lam=lam, temperature=temperature, k=k, cap=cap)
        self.max_length, self.batch_size, self.progress = max_length, batch_size, progress
        if not isinstance(reference, FrequencyTable):
            reference = FrequencyTable.from_texts(
                self.model, () if reference is None else reference
            )
            if not reference.counts.any():
                warnings.warn(
                    "Without a reference all tokens are equally rare: an ablation of AECA.",
                    stacklevel=2,
                )
        if (reference.tokenizer, len(reference.counts)) != (
            tokenizer_mark(self.model),
            self.model.vocabulary,
        ):
            raise InputError("The table of frequencies was counted for another vocabulary.")
        self.table = reference
        self.thresholds: dict[str, float] = {}

    def score(self, texts: Iterable[str], methods: Sequence[str] = METHODS) -> Scores:
        """A text of fewer than three tokens scores NaN."""
        methods, texts = [methods] if isinstance(methods, str) else methods, _listed(texts)
        for name in set(methods) - set(METHODS):
            raise InputError(
                f"There is no method {name}.{suggest(name, METHODS)} Try {listing(METHODS)}."
            )
        whole = self._encode(texts)
        read = [tokens[: self.max_length] for tokens in whole]
        scores = Scores({name: np.full(len(texts), np.nan) for name in methods})
        scores.tokens = np.array([len(tokens) for tokens in read], int)
        scores.truncated = scores.tokens < [len(tokens) for tokens in whole]
        if short := (np.flatnonzero(scores.tokens < LEAST_TOKENS) + 1).tolist():
            warnings.warn(
                f"Texts {listing(short)} have under 3 tokens, and score NaN.", stacklevel=2
            )
        usable, information = np.flatnonzero(scores.tokens >= LEAST_TOKENS), self.table.information
        sequences = [read[index] for index in usable]
        for place, logits in predictions(self.model, sequences, self.batch_size, self.progress):
            index, tokens = usable[place], sequences[place]
            text = self.model.decode(tokens) if scores.truncated[index] else texts[index]
            values = by_token(logits, tokens[1:], self.settings.temperature)
            found = scores_of(values, tokens[1:], text, information, self.settings)
            for name in methods:
                scores[name][index] = found[name]
        return scores

    def calibrate(self, nonmembers: Iterable[str], fpr: float = 0.05) -> float:
        """Sets every method's threshold, and returns AECA's. The rate holds for like texts only."""
        evaluation.threshold_rank(len(nonmembers := _listed(nonmembers)), fpr)
        scores = self.score(nonmembers)
        self.thresholds = {name: evaluation.threshold(own, fpr) for name, own in scores.items()}
        return self.thresholds["aeca"]

    def predict(self, texts: Iterable[str], method: str = "aeca") -> NDArray[np.bool_]:
        """Whether each text scores above the threshold."""
        if not self.thresholds:
            raise InputError("There is no threshold yet. Call calibrate with known non-members.")
        return self.score(texts, [method])[method] > self.thresholds[method]

    def save(self, path: saving.File) -> None:
        """All but the model."""
        content = {
            "settings": self.settings.as_dict() | {"max_length": self.max_length},
            "table": vars(self.table),
            "thresholds": self.thresholds,
            "weights": fingerprint(self.model.model),
        }
        saving.save(path, _KIND, content)

    @classmethod
    def load(cls, path: saving.File, model: Any) -> Self:
        content = saving.load(path, _KIND)
        detector = cls(model, FrequencyTable(**content["table"]), **content["settings"])
        detector.thresholds = content["thresholds"]
        if detector.thresholds and fingerprint(detector.model.model) != content["weights"]:
            warnings.warn("The thresholds are from other weights or another dtype.", stacklevel=2)
        return detector

    def _encode(self, texts: list[str]) -> list[Tokens]:
        found = [self.model.encode(text) for text in texts]
        for number, tokens in enumerate(found, 1):
            what = f"Set max_length to cut long texts. Text {number}"
            require_room(self.model.model, len(tokens[: self.max_length]), what)
        return found


def _listed(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise InputError("This takes a list of texts, not one text.")
    for number, text in enumerate(texts := list(texts), 1):
        if not isinstance(text, str):
            raise InputError(f"Text {number} is a {type(text).__name__}.")
    return texts
