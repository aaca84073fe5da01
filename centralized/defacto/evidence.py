"""Which of a detector's boxes a question is about."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from centralized.arguments import require
from centralized.defacto.boxes import Box, touches
from centralized.defacto.detection import Detection, ObjectDetector
from centralized.language.encoder import Encoder
from fedlab.config.schema import Share
from fedlab.readers.image_files import opened
from fedlab.support.errors import InputError

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
Detect = Callable[[Any], Iterable[Any]]  # of an image: Detections, or (label, box) pairs
# With the object masked, these have another answer, and not none.
_ANSWERED_BY_A_MASK = re.compile(
    r"\b(how many|number of|count the|(is|are) there|there (is|are) (a|an|any)|(can|do) you see"
    r"|(image|picture|photo|photograph|scene) (contain|have|show|include) (a|an|any))\b"
    r"|^(is|are) .* (visible|present)\W*$"
)
_LONGEST_PHRASE = 3  # words
# The encoder takes "colour" and "red" for the fruit orange, and "man" for nothing.
_NO_OBJECTS = "color colour colors colours red yellow green blue purple pink brown black white"
_PEOPLE = "people man men woman women boy boys girl girls child children kid kids guy lady baby"
_ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe"
_KINDS = {
    **dict.fromkeys(_PEOPLE.split(), "person"),
    **dict.fromkeys(("animal", "animals"), _ANIMALS),
    **dict.fromkeys(
        ("vehicle", "vehicles"), "bicycle car motorcycle airplane bus train truck boat"
    ),
    **dict.fromkeys(("fruit", "fruits"), "banana apple orange"),
}


@dataclass(frozen=True)
class Located:
    evidence: list[Box]  # every box with a label that the question names
    others: list[Box]  # those that touch none of them
    labels: list[str]  # of the evidence
    skipped: str | None = None  # why the question is of no use


class Matcher:
    """Finds the labels that a question names: by their words, or by a sentence encoder's cosine.

    `encoder` is a name, a folder, a function from texts to vectors, or None for words alone.
    """

    def __init__(self, encoder: Any = ENCODER, similarity: float = 0.6) -> None:
        require(Share, similarity=similarity)
        self._encoder, self._similarity = encoder, similarity
        self._vectors: dict[str, Any] = {}

    def __call__(self, question: str, labels: Sequence[str]) -> set[str]:
        """A word stands for its nearest label alone, since to the encoder a dog is also a cat."""
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        words, named = _words(question), set[str]()
        spellings = {form: label for label in labels for form in _forms(label)}
        spellings |= {" ".join(_words(label)): label for label in labels}
        for length in range(_LONGEST_PHRASE, 0, -1):  # so that a hot dog is no dog
            for start in range(len(words) - length + 1):
                if label := spellings.get(" ".join(words[start : start + length])):
                    named.add(label)
                    words[start : start + length] = ["-"] * length
        idle, rest = ENGLISH_STOP_WORDS | set(_NO_OBJECTS.split()), []
        for word in words:
            if kinds := set(_KINDS.get(word, "").split()) & set(labels):
                named |= kinds
            elif word not in idle and len(word) > 2:
                rest.append(word)
        if self._encoder is not None and rest and labels:
            cosines = self._unit_vectors(rest) @ self._unit_vectors(labels).T
            named |= {labels[row.argmax()] for row in cosines if row.max() >= self._similarity}
        return named

    def _unit_vectors(self, texts: Sequence[str]) -> Any:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            found = np.asarray(self._encode(new))
            self._vectors |= zip(new, found / np.linalg.norm(found, axis=1, keepdims=True))
        return np.array([self._vectors[text] for text in texts])

    @cached_property
    def _encode(self) -> Any:
        is_function = callable(self._encoder)
        return self._encoder if is_function else Encoder(self._encoder, device="cpu").vectors


class Locator:
    """Detects once in each image, however many questions it has."""

    def __init__(self, detector: Detect | str | None, matcher: Matcher | None) -> None:
        if not callable(detector):
            detector = ObjectDetector() if detector is None else ObjectDetector(detector)
        self._detector, self._matcher = detector, matcher or Matcher()
        self._seen: dict[Any, list[Detection]] = {}

    def __call__(self, image: Any, question: str, key: Any = None) -> Located:
        if _ANSWERED_BY_A_MASK.search(" ".join(question.casefold().split())):
            return Located([], [], [], "a mask would answer the question")
        if key not in self._seen:
            self._seen[key] = [_detection(each) for each in self._detector(opened(image))]
        found = self._seen[key]
        known = [*getattr(self._detector, "labels", ()), *(each.label for each in found)]
        named = self._matcher(question, list(dict.fromkeys(known))) if found else set()
        cited = [each for each in found if each.label in named]
        evidence, labels = [each.box for each in cited], [each.label for each in cited]
        others = [each.box for each in found if not touches(each.box, evidence)]
        if not evidence:
            return Located([], others, [], "the detector finds nothing that the question names")
        return Located(evidence, others, labels)


def locate_evidence(
    image: Any, question: str, detector: Detect | str | None = None, matcher: Matcher | None = None
) -> Located:
    """`detector` is an `ObjectDetector`, a name, or a function: image to (label, box) pairs."""
    return Locator(detector, matcher)(image, question)


def _detection(found: Any) -> Detection:
    if isinstance(found, Detection):
        return found
    try:
        label, (x1, y1, x2, y2), *_ = found
        return Detection(str(label), (float(x1), float(y1), float(x2), float(y2)))
    except (TypeError, ValueError):
        raise InputError(f"A detector should give (label, box) pairs, not {found!r}.") from None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _forms(label: str) -> list[str]:
    """Its regular plurals. The encoder finds the others."""
    name = " ".join(_words(label))
    hisses = name.endswith(("s", "x", "ch", "sh", "o"))
    return [f"{name}s", *[f"{name}es"] * hisses, *[f"{name[:-1]}ies"] * name.endswith("y")]
