"""Scores texts under a model, by all detectors in one pass."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from centralized.aeca import evaluation
from centralized.aeca.copies import once_each, originals
from centralized.aeca.frequencies import FrequencyTable, tokenizer_mark
from centralized.aeca.statistics import NO_REFERENCE, Settings, by_token, method_names, scores_of
from centralized.arguments import require
from centralized.language import LanguageModel
from centralized.language.loading import Tokens, fingerprint
from centralized.language.scoring import predictions
from fedlab.config.schema import Count, NonNegative, Positive, Share
from fedlab.core import saving
from fedlab.models.loading import require_room
from fedlab.support.errors import InputError, listing, suggest

LEAST_TOKENS, _KIND = 3, "detector of training data"
_DEFAULTS = Settings()


class Scores(dict[str, NDArray[np.float64]]):
    """Each method's score for each text."""

    tokens: NDArray[np.int64]  # that were read, with any that open a text
    truncated: NDArray[np.bool_]

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"There is no score {name}. These are: {listing(self)}.")


class Detector:
    """Scores texts by how likely it is that `model` was trained on them.

    `reference` is a list of texts that resemble the training data, or their `FrequencyTable`.

    Without one, every token is equally rare. The scores that weigh tokens by their rarity are then
    called `aeca_no_reference`, `dc_pdd_no_reference` and `fluctuation_no_reference`. `methods`
    lists this detector's names, with AECA's first.

    A text longer than the model's context is refused, unless `max_length` says where to cut.
    """

    def __init__(
        self,
        model: Any,
        reference: Iterable[str] | FrequencyTable | None = None,
        *,
        lam: float = _DEFAULTS.lam,
        temperature: float = _DEFAULTS.temperature,
        k: float = _DEFAULTS.k,
        cap: float = _DEFAULTS.cap,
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
        if (reference.tokenizer, len(reference.counts)) != (
            tokenizer_mark(self.model),
            self.model.vocabulary,
        ):
            raise InputError("The table of frequencies was counted for another vocabulary.")
        self.table, self.methods = reference, method_names(not reference.is_uniform)
        self.thresholds: dict[str, float] = {}

    def score(self, texts: Iterable[str], methods: Sequence[str] | None = None) -> Scores:
        """Score the texts, by default with all methods. A text under three tokens scores NaN."""
        methods = self.methods if methods is None else methods
        methods, texts = [methods] if isinstance(methods, str) else methods, _listed(texts)
        for name in methods:
            if name + NO_REFERENCE in self.methods:
                raise InputError(
                    f"{name} needs a reference. Give one, or ask for {name}{NO_REFERENCE}."
                )
            if name not in self.methods:
                hint = suggest(name, self.methods)
                raise InputError(f"There is no method {name}.{hint} Try {listing(self.methods)}.")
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
                scores[name][index] = found[name.removesuffix(NO_REFERENCE)]
        return scores

    def calibrate(self, nonmembers: Iterable[str], fpr: float = 0.05) -> float:
        """Set every method's threshold from known non-members, and return AECA's.

        The false-positive rate holds only for texts like these. Copies of a text count once.
        """
        texts = _listed(nonmembers)
        texts = [texts[index] for index in once_each(originals(texts))]
        evaluation.threshold_rank(len(texts), fpr)
        scores = self.score(texts)
        self.thresholds = {name: evaluation.threshold(own, fpr) for name, own in scores.items()}
        return self.thresholds[self.methods[0]]

    def predict(self, texts: Iterable[str], method: str | None = None) -> NDArray[np.bool_]:
        """Return whether each text scores above the threshold of `method`, by default AECA."""
        method = method or self.methods[0]
        if not self.thresholds:
            raise InputError("There is no threshold yet. Call calibrate with known non-members.")
        return self.score(texts, [method])[method] > self.thresholds[method]

    def save(self, path: saving.File) -> None:
        """Save the settings, the frequency table and the thresholds, but not the model."""
        content = {
            "settings": self.settings.as_dict() | {"max_length": self.max_length},
            "table": vars(self.table),
            "thresholds": {m.removesuffix(NO_REFERENCE): v for m, v in self.thresholds.items()},
            "weights": fingerprint(self.model.model),
        }
        saving.save(path, _KIND, content)

    @classmethod
    def load(cls, path: saving.File, model: Any) -> Self:
        content = saving.load(path, _KIND)
        detector = cls(model, FrequencyTable(**content["table"]), **content["settings"])
        names = {name.removesuffix(NO_REFERENCE): name for name in detector.methods}
        detector.thresholds = {names[name]: v for name, v in content["thresholds"].items()}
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
