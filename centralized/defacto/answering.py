"""Puts questions to a model, in the way in which it was trained."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from centralized.defacto.boxes import rescaled
from centralized.defacto.examples import read_examples
from centralized.defacto.metrics import Evaluation, measure
from centralized.defacto.photos import Photo, rendered
from centralized.defacto.presentation import Presentation
from centralized.defacto.responses import Response, parse_response
from centralized.defacto.splits import marked_sides
from centralized.defacto.variants import rows_of
from centralized.training import Policy
from fedlab.support.errors import InputError

MAX_TOKENS = 256


def seeing(model: Any) -> Policy:
    policy = Policy.of(model, vision=True)
    if not policy.vision:
        raise InputError("This policy reads no images. Load it with Policy(model, vision=True).")
    if not policy.processor.chat_template:
        raise InputError("The model's processor has no chat template, to place the image by.")
    return policy


def respond(
    policy: Policy,
    rows: Sequence[Mapping[str, Any]],
    max_tokens: int = MAX_TOKENS,
    batch_size: int = 8,
    progress: bool = False,
) -> list[str]:
    """Greedily."""
    samples = policy.sample(
        rows, max_tokens=max_tokens, temperature=0, batch_size=batch_size, progress=progress
    )
    return [sample.text for (sample,) in samples]


def evaluate(
    model: Any,
    data: Any,
    *,
    max_tokens: int = MAX_TOKENS,
    batch_size: int = 8,
    seed: int = 0,
    progress: bool = True,
    **presentation: Any,
) -> Evaluation:
    """On all three variants of `data`, which is as for `read_examples`, or its result.

    If a column `split` holds some rows out, only those are scored.
    """
    policy = seeing(model)
    shown = Presentation.of(presentation, policy.model)
    sides = marked_sides(examples := read_examples(data))
    rows = rows_of(sides[1] if sides else examples, shown, seed)
    return measure(rows, respond(policy, rows, max_tokens, batch_size, progress=progress))


def ask(
    model: Any, image: Any, question: str, *, max_tokens: int = MAX_TOKENS, **presentation: Any
) -> Response:
    """Its boxes are in pixels of the upright image."""
    policy, photo = seeing(model), Photo.of(image)
    shown = Presentation.of(presentation, policy.model)
    row = {"prompt": shown.prompt(question), "image": rendered(photo, (), shown.max_side)}
    response = parse_response(respond(policy, [row], max_tokens)[0])
    boxes = response.boxes and [
        rescaled(box, shown.extent(photo), photo.size) for box in response.boxes
    ]
    return replace(response, boxes=boxes)
