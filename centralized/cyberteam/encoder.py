"""A text encoder, for BERTScore and for the SIM module."""

import os
from collections.abc import Sequence
from typing import Any

from fedlab.errors import InputError


class Encoder:
    """`source` is the name or folder of a model such as roberta-large. `layer` counts from 1, and
    is by default the last. Texts are cut to the model's context.
    """

    def __init__(self, source: Any, layer: int | None = None, device: str = "auto") -> None:
        import torch

        from fedlab.models.hub import from_hub

        self._tokenizer = from_hub("AutoTokenizer", name := os.fspath(source))
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = from_hub("AutoModel", name, use_safetensors=True).to(device).float().eval()
        layers = self._model.config.num_hidden_layers
        if layer is not None and layer not in range(1, layers + 1):
            raise InputError(f"{name} has the layers 1 to {layers}, and no layer {layer}.")
        self._layer = layer or layers

    def bertscore(self, first: str, second: str) -> float:
        """The F1 of Zhang et al., without weights by rarity and without rescaling."""
        import torch

        (ours, our_words), (theirs, their_words) = self._tokens(first), self._tokens(second)
        if not (our_words.any() and their_words.any()):
            return 0.0
        unit = torch.nn.functional.normalize
        cosines = unit(ours) @ unit(theirs).T
        precision, recall = cosines.amax(1)[our_words].mean(), cosines.amax(0)[their_words].mean()
        return float(2 * precision * recall / (precision + recall))

    def cosines(self, query: str, candidates: Sequence[str]) -> list[float]:
        """Of the means of the tokens. It can stand as the module SIM."""
        own, *others = (self._tokens(text)[0].mean(0) for text in (query, *candidates))
        return [float(own @ other / (own.norm() * other.norm())) for other in others]

    def _tokens(self, text: str) -> tuple[Any, Any]:
        import torch

        most = min(self._tokenizer.model_max_length, self._model.config.max_position_embeddings)
        read = self._tokenizer(
            text, truncation=True, max_length=most, return_special_tokens_mask=True
        )
        ids = torch.tensor([read["input_ids"]], device=self._model.device)
        with torch.no_grad():
            states = self._model(ids, output_hidden_states=True).hidden_states[self._layer]
        return states[0].cpu(), torch.tensor(read["special_tokens_mask"]) == 0
