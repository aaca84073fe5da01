"""What the rest of fedlab knows about the pretrained model behind an architecture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from fedlab.core.payload import Tensors


class LoraLayer(NamedTuple):
    """The names of one adapted layer's weights. It computes with W + scale B A + residual."""

    a: str  # [rank, inputs]
    b: str  # [outputs, rank]
    residual: str  # [outputs, inputs]; it counts only if a method supplies it


@dataclass(frozen=True)
class Backbone:
    source: str
    digest: str  # of its files
    layers: list[LoraLayer]  # empty under full fine-tuning
    scale: float
    ranks: list[int]  # dealt to the clients in turn; the architecture has the largest
    passes: Callable[[Tensor], list[list[int]]]  # cuts a batch into samples of similar lengths
    files: Callable[
        [Tensors], dict[str, bytes]
    ]  # these weights, as PEFT or transformers loads them

    @property
    def folder(self) -> str:
        """The name of the folder for `files`."""
        return "adapter" if self.layers else "model"

    def rank_of(self, client: int) -> int:
        return self.ranks[client % len(self.ranks)]
