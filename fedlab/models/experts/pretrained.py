"""A Hugging Face causal language model as an expert."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.errors import InputError
from fedlab.models.experts.base import Expert
from fedlab.models.experts.hub import from_hub


class PretrainedExpert(Expert):
    def __init__(self, source: str, length: int) -> None:
        super().__init__()
        tokenizer = from_hub("AutoTokenizer", source)
        self.model = from_hub(
            "AutoModelForCausalLM", source, use_safetensors=True, dtype=torch.float32
        )
        # Some models pad their output past the vocabulary; all experts must share one support.
        self.vocabulary = min(len(tokenizer), self.model.get_output_embeddings().weight.shape[0])
        self.start = (
            tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        )
        if self.start is None:
            raise InputError(f"{source} has no token with which to begin a sequence.")
        if length > (most := getattr(self.model.config, "max_position_embeddings", None) or length):
            raise InputError(f"data.length={length} is more than the {most} positions of {source}.")

    def forward(self, x: Tensor) -> Tensor:
        logits = self.model(F.pad(x[:, :-1], (1, 0), value=self.start), use_cache=False).logits
        return logits[..., : self.vocabulary].log_softmax(-1).gather(-1, x[..., None])[..., 0]

    def next_token(self, prefix: Tensor, cache: Any) -> tuple[Tensor, Any]:
        last = F.pad(prefix, (1, 0), value=self.start)[:, -1:]
        output = self.model(last, past_key_values=cache, use_cache=True)
        return output.logits[:, -1, : self.vocabulary].log_softmax(-1), output.past_key_values
