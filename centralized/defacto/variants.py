"""One example as three rows: intact, with its evidence masked, and with something else masked."""

import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from centralized.defacto.boxes import Box, area, in_pixels, touches
from centralized.defacto.masks import Pixels, has_room, random_masks
from centralized.defacto.photos import Photo, rendered
from centralized.defacto.presentation import Presentation
from centralized.defacto.responses import UNKNOWN, comparable, write_response
from fedlab.core.randomness import Stream
from fedlab.support.errors import InputError, listing, suggest

VARIANTS = POSITIVE, COUNTERFACTUAL, RANDOM = "positive", "counterfactual", "random"
NO_ROOM = "no random mask of the evidence's shape fits beside it"
_SLACK = 0.02  # of a side, by which people's boxes overshoot it


class Unusable(InputError):
    """A sound example that has no variants. A reader leaves it out."""


@dataclass(frozen=True)
class Example:
    """Boxes are in pixels of the upright image. `split` is the side that its file gives it."""

    photo: Photo
    question: str
    answers: list[str]
    evidence: list[Box]
    others: list[Box]
    split: str = ""

    @classmethod
    def of(cls, image: Any, question: str, answer: Any, evidence: Any, others: Any) -> "Example":
        """Those of `others` that touch the evidence are no sign of a wrong citation, and go."""
        photo, aliases = Photo.of(image), answer if isinstance(answer, list | tuple) else [answer]
        answers = [str(alias).strip() for alias in aliases if alias is not None]
        if not (isinstance(question, str) and question.strip() and answers and all(answers)):
            raise InputError("The question and its answer should each be a text.")
        wanted, rest = checked(evidence, photo.size), checked(others, photo.size)
        if not (answers := [alias for alias in answers if comparable(alias) != UNKNOWN]):
            raise Unusable(f"the answer is {UNKNOWN}")
        if not wanted:
            raise Unusable("there is no evidence")
        if not _leaves_room(wanted, photo.size):
            raise Unusable("the evidence fills the image")
        return cls(photo, question, answers, wanted, [b for b in rest if not touches(b, wanted)])

    @property
    def can_be_masked(self) -> bool:
        """Without room for an equal random mask, a mask's size would give its variant away."""
        return has_room(self.photo.size, self.evidence)

    def view(self, kind: str, rng: np.random.Generator) -> tuple[Photo, Iterable[Pixels]]:
        """Return the image of that variant, and the masks to paint on it."""
        if kind == RANDOM:
            return self.photo, random_masks(self.photo.size, self.evidence, self.others, rng)
        return self.photo, map(in_pixels, self.evidence) if kind == COUNTERFACTUAL else ()


class Variant(Mapping[str, Any]):
    """A row for a trainer. Its image is made when it is asked for."""

    def __init__(
        self, example: Example, kind: str, shown: Presentation, rng: np.random.Generator
    ) -> None:
        photo, masks = example.view(kind, rng)
        self.example, self.masks = example, tuple(masks)
        self.extent = shown.extent(example.photo)
        self._view = photo, self.masks, shown.max_side
        self._columns = {
            "prompt": shown.prompt(example.question),
            "variant": kind,
            "answer": example.answers,
            "evidence": shown.framed(example.evidence, example.photo),
            "others": shown.framed(example.others, example.photo),
        }

    def __getitem__(self, name: str) -> Any:
        return rendered(*self._view).copy() if name == "image" else self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(["image", *self._columns])

    def __len__(self) -> int:
        return len(self._columns) + 1

    def tobytes(self) -> bytes:
        """By which a resume knows its data."""
        return repr((self._view, self._columns)).encode()


def build_variants(
    image: Any,
    question: str,
    answer: str | Sequence[str],
    evidence: Any,
    others: Any = (),
    seed: int = 0,
    **presentation: Any,
) -> list[dict[str, Any]]:
    """The positive, the counterfactual and the random row, each with `image`, `prompt`, `variant`,
    `answer`, `evidence` and `others`. Boxes come in pixels, and leave in the prompt's frame.

    If no mask of the evidence's shape fits beside the evidence, there is only the positive row.
    """
    try:
        example = Example.of(image, question, answer, evidence, others)
    except Unusable as reason:
        raise InputError(f"This example has no variants: {reason}.") from None
    if not example.can_be_masked:
        warnings.warn(f"This example is only shown intact, since {NO_ROOM}.", stacklevel=2)
    rows = _variants(example, VARIANTS, Presentation.of(presentation), np.random.default_rng(seed))
    return [dict(row) for row in rows]


def rows_of(
    examples: Iterable[Example], shown: Presentation, seed: int, kinds: Sequence[str] = VARIANTS
) -> list[Variant]:
    """An example's random mask follows from the seed and itself, whatever stands beside it."""
    stream, rows = Stream.of(seed).child("masks"), []
    for example in examples:
        own = zlib.crc32(ascii((example.photo.checksum, example.question)).encode())
        rows += _variants(example, kinds, shown, stream.child(own).generator())
    return rows


def wanted_response(row: Mapping[str, Any]) -> str:
    if row["variant"] == COUNTERFACTUAL:
        return write_response([], UNKNOWN)
    return write_response(row["evidence"], row["answer"][0])


def require_variants(kinds: Iterable[str]) -> None:
    for kind in kinds:
        if kind not in VARIANTS:
            hint = suggest(str(kind), VARIANTS)
            raise InputError(f"There is no variant {kind!r}.{hint} These are: {listing(VARIANTS)}.")


def checked(boxes: Any, size: tuple[int, int]) -> list[Box]:
    """One box or several, cut to the image and without repeats."""
    try:
        corners = np.asarray(boxes, float)
    except (TypeError, ValueError, OverflowError):
        corners = np.array(np.nan)
    if corners.shape == (0,):
        return []
    if corners.shape[-1:] != (4,) or corners.ndim > 2 or not np.isfinite(corners).all():
        raise InputError(f"Boxes should be lists [x1, y1, x2, y2], not {str(boxes)[:60]}.")
    corners, limits = corners.reshape(-1, 4), np.tile(size, 2)
    if corners.max() <= 1 < min(size) and (corners % 1).any():
        raise InputError("The boxes look like shares of the image. Give them in pixels.")
    found = []
    for box, cut in zip(corners.tolist(), corners.clip(0, limits)):
        name = f"The box [{', '.join(f'{value:g}' for value in box)}]"
        if not area(box):
            raise InputError(f"{name} should give two corners, not a width and a height.")
        if not area(cut.tolist()) or (np.abs(box - cut) > 1 + _SLACK * limits).any():
            raise InputError(f"{name} leaves the image of {size[0]} by {size[1]} pixels.")
        found.append(tuple(cut.tolist()))
    return list(dict.fromkeys(found))


def _leaves_room(evidence: list[Box], size: tuple[int, int]) -> bool:
    """If any pixel is free, so is one whose left and top meet a box or the border."""
    walls = [in_pixels(box) for box in evidence]
    xs, ys = ({0, *(wall[axis + 2] for wall in walls)} - {size[axis]} for axis in (0, 1))
    return any(not touches((x, y, x + 1, y + 1), walls) for x in xs for y in ys)


def _variants(
    example: Example, kinds: Sequence[str], shown: Presentation, rng: np.random.Generator
) -> list[Variant]:
    kinds = [kind for kind in kinds if kind == POSITIVE or example.can_be_masked]
    return [Variant(example, kind, shown, rng) for kind in kinds]
