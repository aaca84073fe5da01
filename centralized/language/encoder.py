"""A text encoder, for BERTScore and for the similarity of texts."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fedlab.models.hub import from_hub
from fedlab.models.loading import context_of, load_weights
from fedlab.support.errors import InputError


class Encoder:
    """`source` is the name or folder of a model such as roberta-large. `layer` counts from 1, and
    is by default the last. Texts are cut to the model's context.
    """

    def __init__(self, source: Any, layer: int | None = None, device: str = "auto") -> None:
        self._model = load_weights("AutoModel", name := os.fspath(source), device, "float32")
        self._tokenizer = from_hub("AutoTokenizer", name)
        layers = self._model.config.num_hidden_layers
        if layer is not None and layer not in range(1, layers + 1):
            raise InputError(f"{name} has the layers 1 to {layers}, and no layer {layer}.")
        self._layer = layer or layers

    def bertscore(self, first: str, second: str) -> float:
        """The F1 of Zhang et al., without weights by rarity and without rescaling."""
        (ours, our_words), (theirs, their_words) = self._tokens(first), self._tokens(second)
        if not (our_words.any() and their_words.any()):
            return 0.0
        unit = torch.nn.functional.normalize
        cosines = unit(ours) @ unit(theirs).T
        precision, recall = cosines.amax(1)[our_words].mean(), cosines.amax(0)[their_words].mean()
        return float(2 * precision * recall / (precision + recall))

    def vectors(self, texts: Sequence[str]) -> Tensor:
        """[texts, size]: the mean of each one's tokens."""
        return torch.stack([self._tokens(text)[0].mean(0) for text in texts])

    def cosines(self, query: str, candidates: Sequence[str]) -> list[float]:
        own, *others = self.vectors([query, *candidates])
        return [float(own @ other / (own.norm() * other.norm())) for other in others]

    def _tokens(self, text: str) -> tuple[Any, Any]:
        most = min(self._tokenizer.model_max_length, context_of(self._model))
        read = self._tokenizer(
            text, truncation=True, max_length=most, return_special_tokens_mask=True
        )
        ids = torch.tensor([read["input_ids"]], device=self._model.device)
        with torch.no_grad():
            states = self._model(ids, output_hidden_states=True).hidden_states[self._layer]
        return states[0].cpu(), torch.tensor(read["special_tokens_mask"]) == 0
