"""A Hugging Face causal language model as an expert."""

import inspect
from pathlib import Path
from typing import Any, Self

from torch import Tensor
from torch.nn import functional as F

from centralized.modular_experts.expert import Expert, ExpertChoice
from fedlab.models.build import Shape
from fedlab.models.hub import from_hub
from fedlab.models.loading import load_weights, require_room
from fedlab.support.errors import InputError

_CACHE_NAMES = ("cache", "past_key_values")


class PretrainedModel(ExpertChoice):
    is_external, libraries = True, ("transformers",)

    source: str  # one name or folder, or one per client with commas between
    fine_tune: bool = True

    @property
    def sources(self) -> list[str]:
        return [self.source] if Path(self.source).is_dir() else self.source.split(",")

    @property
    def label(self) -> str:
        return Path(self.source).name

    def build(self, input_shape: Shape, outputs: int) -> Expert:
        return PretrainedExpert(self.source, input_shape[0])

    def parts(self) -> list[Self]:
        return [self.model_copy(update={"source": source}) for source in self.sources]


class PretrainedExpert(Expert):
    def __init__(self, source: str, length: int) -> None:
        super().__init__()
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

    def forward(self, x: Tensor) -> Tensor:
        logits = self.model(F.pad(x[:, :-1], (1, 0), value=self.start), use_cache=False).logits
        return logits[..., : self.vocabulary].log_softmax(-1).gather(-1, x[..., None])[..., 0]

    def next_token(self, prefix: Tensor, cache: Any) -> tuple[Tensor, Any]:
        last = F.pad(prefix, (1, 0), value=self.start)[:, -1:]
        # transformers is renaming the argument, and a model ignores one that it does not know.
        takes = inspect.signature(self.model.forward).parameters
        name = next((name for name in _CACHE_NAMES if name in takes), None)
        if name is None:  # such as a state-space model: it reads the whole prefix again
            logits = self.model(F.pad(prefix, (1, 0), value=self.start), use_cache=False).logits
            return logits[:, -1, : self.vocabulary].log_softmax(-1), None
        output = self.model(last, use_cache=True, **{name: cache})
        cache = next(output[key] for key in _CACHE_NAMES if key in output.keys())  # noqa: SIM118
        return output.logits[:, -1, : self.vocabulary].log_softmax(-1), cache
