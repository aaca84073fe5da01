"""A causal language model and its tokenizer, from a name, a folder or the objects themselves."""

import inspect
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fedlab.models.chat import ChatFormat, end_of_turn
from fedlab.models.loading import model_from, name_of, processor_of
from fedlab.support.errors import InputError

Tokens = list[int]


def endings_of(model: Any, processor: Any) -> set[int]:
    """Return the tokens that end an answer, with the chat template's end of turn.

    A checkpoint may not list that token, but TRL would add it.
    """
    own = model.generation_config.eos_token_id
    tokenizer = getattr(processor, "tokenizer", processor)
    listed = own if isinstance(own, list) else [own]
    return {
        each
        for each in (*listed, tokenizer.eos_token_id, end_of_turn(processor))
        if each is not None
    }


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout and gradients off, and restore each module's own mode afterwards."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


def agree(first: Tensor, second: Tensor, dtype: torch.dtype) -> bool:
    """Return whether two sets of logits differ only by rounding."""
    first, second = first.float(), second.float()
    rounding = 2 * torch.finfo(dtype).eps * first.abs().max()  # logits may share a large offset
    share = max(1e-3, 20 * torch.finfo(dtype).eps)  # of their spread
    return bool((first - second).std() <= share * first.std() + rounding)


def fingerprint(model: nn.Module) -> str:
    """Return a checksum of a sample of every weight, which tells two checkpoints apart."""
    checksum = 0
    for weights in model.parameters():
        sample = weights.detach().flatten()[:: max(1, weights.numel() // 61)]
        checksum = zlib.crc32(sample.cpu().double().numpy().tobytes(), checksum)
    return f"{checksum:08x}"


class LanguageModel:
    """A causal language model with its tokenizer.

    `source` is a name, a folder, or a loaded model, which is neither moved nor converted.
    """

    def __init__(
        self, source: Any, tokenizer: Any = None, *, device: Any = "auto", dtype: Any = "auto"
    ) -> None:
        self.model = model_from("AutoModelForCausalLM", source, device, dtype)
        self.name: str = name_of(source)
        self.tokenizer = processor_of("AutoTokenizer", source, tokenizer)
        if not self.plain("a b"):
            raise InputError(f"{self.name} has no tokenizer's files.")
        self.format = ChatFormat(self.tokenizer)
        self.vocabulary: int = self._probe()

    @classmethod
    def of(cls, source: Any) -> "LanguageModel":
        return source if isinstance(source, cls) else cls(source)

    @property
    def device(self) -> torch.device:
        return self.model.device

    @cached_property
    def arguments(self) -> set[str]:
        """The names of the arguments of `forward`, looking through any PEFT wrapper."""
        inner = getattr(self.model, "get_base_model", lambda: self.model)()
        return set(inspect.signature(inner.forward).parameters)

    @cached_property
    def opening(self) -> Tokens:
        """The special tokens that the tokenizer puts before a text."""
        marked = self.tokenizer.encode("a b")
        return marked[: marked.index(self.plain("a b")[0])]

    @cached_property
    def endings(self) -> set[int]:
        return endings_of(self.model, self.tokenizer)

    def plain(self, text: str, **options: Any) -> Tokens:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False, **options)

    def encode(self, text: str) -> Tokens:
        """Tokenize with the opening special tokens, unless a chat template has written them."""
        tokens = self.plain(text)
        return tokens if tokens[: len(self.opening)] == self.opening else self.opening + tokens

    def decode(self, tokens: Sequence[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return self.tokenizer.decode(list(tokens), **options)

    def chat(self, question: str, earlier: Sequence[tuple[str, str]] = ()) -> str:
        """Return the prompt up to where the answer begins, after the `earlier` turns."""
        return self.format.prompt(question, earlier)

    def answered(self, prompt: str, answer: str) -> tuple[Tokens, Tokens]:
        """Return the prompt's tokens and the answer's tokens."""
        answer = self.format.spaced(prompt, answer)
        before, whole = self.encode(prompt), self.encode(prompt + answer)
        # Together, since some tokenizers open every text with a space of their own.
        after = whole[len(before) :] if whole[: len(before)] == before else self.plain(answer)
        if not before or not after:
            raise InputError(
                f"A prompt and its answer each need a token: {prompt[-30:] + answer!r}."
            )
        return before, after

    def logits(self, tokens: Sequence[Tokens], last: int, cache: Any = None) -> Tensor:
        """Return logits [rows, last, vocabulary]. Padding is on the right, so no token reads it."""
        width = max(map(len, tokens))
        padded = [row + row[-1:] * (width - len(row)) for row in tokens]
        options = {"use_cache": cache is not None, "logits_to_keep": last, "cache": cache}
        given = {name: value for name, value in options.items() if name in self.arguments}
        ids = torch.tensor(padded, device=self.device)
        seen = width + (0 if cache is None else cache.get_seq_length())
        with evaluating(self.model):
            mask = ids.new_ones(len(ids), seen)
            return self.model(input_ids=ids, attention_mask=mask, **given).logits[:, -last:]

    def _probe(self) -> int:
        name, rows = type(self.model).__name__, self.model.get_input_embeddings().weight.shape[0]
        if self.model.config.is_encoder_decoder or not hasattr(self.model, "generate"):
            raise InputError(f"{name} is no causal language model, which these methods need.")
        if max(probe := self.plain("a b")) >= rows:
            raise InputError(f"The tokenizer has more tokens than the model's {rows:,}.")
        first = probe[0]
        logits = self.logits([[first, *[other] * 5] for other in (first, (first + 1) % rows)], 6)
        if not logits.isfinite().all():
            raise InputError(f"{name} gives logits that are not finite. Try dtype float32.")
        one, other = logits[:, 0].float()
        if not one.allclose(other, rtol=2 * torch.finfo(logits.dtype).eps, atol=1e-4):
            raise InputError(f"{name} reads later tokens. These methods need a causal model.")
        if (step := torch.finfo(self.model.dtype).eps * float(logits.abs().max())) > 0.5:
            warnings.warn(
                f"In {self.model.dtype} this model's logits are rounded by up to {step:.1g}, which "
                "distorts probabilities. Use dtype float32.",
                stacklevel=3,
            )
        return logits.shape[-1]
