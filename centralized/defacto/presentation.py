"""How a question is put to the model. A trained model's config remembers it."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from centralized.arguments import checked
from centralized.defacto.boxes import rescaled
from centralized.defacto.photos import Photo
from centralized.language.rows import instructed
from fedlab.config.schema import Count, Section, Whole
from fedlab.support import stored_json

_ENTRY, _FORMAT = "defacto", 1
_INSTRUCTION = (
    "Reply as <bbox>[{{'Position': [x1, y1, x2, y2], 'Confidence': c}}]</bbox><think>why</think>"
    "<answer>a few words</answer>, with a box for each piece of evidence, {unit}. If it is "
    "hidden, put unknown as box and answer."
)


class Presentation(Section):
    frame: Whole = 1000  # coordinates run to it along both sides; at 0 they are pixels
    max_side: Count = 840  # a larger image is shrunk
    instruction: str | None = None  # follows the question

    @classmethod
    def of(cls, given: Mapping[str, Any], model: Any = None) -> Self:
        """What is not given is as `model` was trained, or else the default."""
        kept = dict(getattr(getattr(model, "config", None), _ENTRY, {}))
        if kept.pop("format", _FORMAT) > _FORMAT:
            raise stored_json.newer("This model")
        return checked(cls, {**kept, **given})

    def record_in(self, model: Any) -> None:
        setattr(model.config, _ENTRY, {"format": _FORMAT} | self.as_dict())

    def prompt(self, question: str) -> list[dict[str, Any]]:
        unit = f"from 0 to {self.frame}" if self.frame else "in pixels"
        text = _INSTRUCTION.format(unit=unit) if self.instruction is None else self.instruction
        return [{"role": "user", "content": instructed(question, text)}]

    def extent(self, photo: Photo) -> tuple[int, int]:
        """The coordinates of the bottom right corner."""
        return (self.frame, self.frame) if self.frame else photo.size_within(self.max_side)

    def framed(self, boxes: Sequence[Sequence[float]], photo: Photo) -> list[list[int]]:
        """In whole numbers, so that a model can match them exactly. None loses its area."""
        extent, found = self.extent(photo), []
        for box in boxes:
            x1, y1, x2, y2 = map(round, rescaled(box, photo.size, extent))
            x1, y1 = min(x1, extent[0] - 1), min(y1, extent[1] - 1)
            found.append((x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)))
        return [list(box) for box in dict.fromkeys(found)]
