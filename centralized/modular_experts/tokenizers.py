"""Between text and the experts' one vocabulary."""

from collections.abc import Callable
from typing import NamedTuple

from centralized.modular_experts.pretrained import PretrainedModel
from fedlab.config.schema import Choice
from fedlab.models.hub import from_hub
from fedlab.support.errors import InputError


class Tokenizer(NamedTuple):
    unit: str
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]


def tokenizer_for(model: Choice) -> Tokenizer:
    if not isinstance(model, PretrainedModel):
        return Tokenizer(
            "byte",
            lambda text: list(text.encode()),
            lambda ids: bytes(ids).decode(errors="replace"),
        )
    first, *others = (from_hub("AutoTokenizer", source) for source in model.sources)
    for source, other in zip(model.sources[1:], others):
        if other.get_vocab() != first.get_vocab():
            raise InputError(
                f"The experts need one vocabulary, and {source} differs from {model.sources[0]}."
            )
    return Tokenizer(
        "token",
        lambda text: first.encode(text, add_special_tokens=False, verbose=False),
        first.decode,
    )
