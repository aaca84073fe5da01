"""A Hugging Face causal language model as an expert."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from centralized.modular_experts.expert import Expert, ExpertChoice
from fedlab.config.schema import Config
from fedlab.models.architecture import Architecture
from fedlab.models.build import Shape
from fedlab.models.hub import from_hub
from fedlab.models.loading import load_weights, require_room
from fedlab.models.pretrained.adapters import with_adapter
from fedlab.models.pretrained.keys import AdapterKeys
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError

_CACHE_NAMES = ("cache", "past_key_values")


class PretrainedModel(AdapterKeys, ExpertChoice):
    """`source` is one name or folder, or one for each client with commas between."""

    fine_tune: bool = True

    @property
    def sources(self) -> list[str]:
        return [self.source] if Path(self.source).is_dir() else self.source.split(",")

    def build(self, input_shape: Shape, outputs: int) -> Expert:
        return PretrainedExpert(self, input_shape[0])

    def architecture(self, config: Config, samples: Tensor, layout: SampleLayout) -> Architecture:
        found = super().architecture(config, samples, layout)
        frozen = [name for name, w in found.module.named_parameters() if not w.requires_grad]
        # Our own module leaves them alone, so no round needs to read them all for a checksum.
        return replace(found.with_frozen(frozen), frozen_checksum=None) if self.lora else found

    def parts(self) -> list[Self]:
        return [self.model_copy(update={"source": source}) for source in self.sources]


class PretrainedExpert(Expert):
    def __init__(self, keys: AdapterKeys, length: int) -> None:
        super().__init__()
        source, self._is_adapter = keys.source, bool(keys.lora)
        tokenizer = from_hub("AutoTokenizer", source)
        self.model = load_weights("AutoModelForCausalLM", source, "cpu")
        # Some models pad their output past the vocabulary; all experts must share one support.
        self.vocabulary = min(len(tokenizer), self.model.get_output_embeddings().weight.shape[0])
        self.start = (
            tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        )
        if self.start is None:
            raise InputError(f"{source} has no token with which to begin a sequence.")
        require_room(self.model, length, "A sequence of data.length")
        if keys.lora:
            self.model = with_adapter(self.model, keys, "CAUSAL_LM", [], torch.float32).eval()

    def train(self, mode: bool = True) -> Self:
        """Under an adapter, the base model's dropout stays off."""
        super().train(mode).model.train(mode and not self._is_adapter)
        return self

    def forward(self, x: Tensor) -> Tensor:
        logits = self.model(F.pad(x[:, :-1], (1, 0), value=self.start), use_cache=False).logits
        return logits[..., : self.vocabulary].log_softmax(-1).gather(-1, x[..., None])[..., 0]

    def next_token(self, prefix: Tensor, cache: Any) -> tuple[Tensor, Any]:
        last = F.pad(prefix, (1, 0), value=self.start)[:, -1:]
        # transformers is renaming the argument, and a model ignores one that it does not know.
        takes = inspect.signature(
            (self.model.get_base_model() if self._is_adapter else self.model).forward
        ).parameters
        name = next((name for name in _CACHE_NAMES if name in takes), None)
        if name is None:  # such as a state-space model: it reads the whole prefix again
            logits = self.model(F.pad(prefix, (1, 0), value=self.start), use_cache=False).logits
            return logits[:, -1, : self.vocabulary].log_softmax(-1), None
        output = self.model(last, use_cache=True, **{name: cache})
        cache = next(output[key] for key in _CACHE_NAMES if key in output.keys())  # noqa: SIM118
        return output.logits[:, -1, : self.vocabulary].log_softmax(-1), cache
