"""A model that is trained and sampled, with its tokenizer or its processor of images."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from centralized.arguments import require
from centralized.language.loading import LanguageModel, Tokens, endings_of, evaluating
from centralized.language.progress import shown
from fedlab.config.schema import Count, NonNegative, Seed
from fedlab.core import global_rng
from fedlab.models.chat import ChatFormat, Messages, Prompt, Row, template_options
from fedlab.models.hub import bars_on_a_terminal_only, import_transformers
from fedlab.models.loading import model_from, processor_of, require_room
from fedlab.support.errors import InputError, RunError


@dataclass(frozen=True)
class Sample:
    text: str
    tokens: Tokens  # with the one that ended it
    ended: bool  # by the model, and not by the limit


class Policy:
    """A model that can be trained and sampled, with its tokenizer or image processor.

    `source` is a name, a folder, or a loaded model. With `vision` it reads images, and `processor`
    is its processor. Otherwise `processor` is its tokenizer.
    """

    def __init__(
        self,
        source: Any,
        processor: Any = None,
        *,
        vision: bool = False,
        device: Any = "auto",
        dtype: Any = "auto",
    ) -> None:
        self.on_cpu = str(device) == "cpu" or not torch.cuda.is_available()
        if isinstance(source, str | os.PathLike) and device == "auto" and not self.on_cpu:
            device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"  # each process has its own
        if vision:
            self.model = model_from("AutoModelForImageTextToText", source, device, dtype)
            self.processor = processor_of("AutoProcessor", source, processor)
        else:
            checked = LanguageModel(source, processor, device=device, dtype=dtype)
            self.model, self.processor = checked.model, checked.tokenizer
        self.tokenizer = self.processor.tokenizer if vision else self.processor
        self.vision = vision
        if self.tokenizer.eos_token is None:
            raise InputError("The tokenizer has no eos_token, so an answer could never end.")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token

    @classmethod
    def of(cls, source: Any, *, vision: bool = False) -> "Policy":
        if isinstance(source, LanguageModel):
            policy = cls(source.model, source.tokenizer)
            policy.on_cpu |= source.device.type == "cpu"
            return policy
        return source if isinstance(source, cls) else cls(source, vision=vision)

    @property
    def only_gpu(self) -> int | None:
        """The number of the GPU that holds the whole model, if one does."""
        device, *others = {weights.device for weights in self.model.parameters()}
        return device.index if device.type == "cuda" and not others else None

    @property
    def endings(self) -> set[int]:
        return endings_of(self.model, self.processor)

    @property
    def template_options(self) -> dict[str, Any]:
        return template_options(self.processor)

    def prompt(self, question: Prompt) -> Prompt:
        """Format a question for TRL: as messages, or without a chat template as Q: and A: lines."""
        if self.processor.chat_template:
            return (
                [{"role": "user", "content": question}] if isinstance(question, str) else question
            )
        if not isinstance(question, str):
            raise InputError("The model has no chat template, so a prompt should be a plain text.")
        return ChatFormat(self.tokenizer).prompt(question)

    def completion(self, text: str) -> Prompt:
        """Format an answer for imitation, to match the format of `prompt`."""
        is_chat = self.processor.chat_template
        return [{"role": "assistant", "content": text}] if is_chat else f" {text}"

    def encode(self, rows: Sequence[Row]) -> dict[str, Any]:
        """Return the model's inputs, padded on the left, with the tokens that TRL trains on."""
        prompts = [row["prompt"] for row in rows]
        padding = {"padding": True, "padding_side": "left"}
        if isinstance(prompts[0], str):
            found = self.tokenizer(prompts, return_tensors="pt", verbose=False, **padding)
        else:
            found = self.processor.apply_chat_template(
                [_with_image(row) for row in rows] if self.vision else prompts,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                **self.template_options,
                **{"processor_kwargs": padding}
                if self.vision
                else {"padding": True, "tokenizer_kwargs": {"padding_side": "left"}},
            )
        if not self.vision:
            found = {name: found[name] for name in ("input_ids", "attention_mask")}
        place, dtype = self.model.device, self.model.dtype
        return {k: v.to(place, dtype if v.is_floating_point() else None) for k, v in found.items()}

    def require_room(self, rows: Sequence[Row], max_tokens: int) -> None:
        """Raise unless every prompt leaves room for an answer of `max_tokens`.

        Images are slow to encode, so a vision model checks only the prompt with the most text.
        """
        if self.vision:
            rows = [max(rows, key=lambda row: len(str(row["prompt"])))]
        for start in range(0, len(rows), 256):
            lengths = self.encode(rows[start : start + 256])["attention_mask"].sum(1)
            which = "A prompt" if self.vision else f"Prompt {start + int(lengths.argmax()) + 1}"
            what = f"{which} with an answer of {max_tokens:,} tokens"
            require_room(self.model, int(lengths.max()) + max_tokens, what)

    def sample(
        self,
        rows: Sequence[Row],
        samples: int = 1,
        *,
        max_tokens: int = 256,
        temperature: float = 1,
        seed: int = 0,
        batch_size: int = 64,
        progress: bool = False,
    ) -> list[list[Sample]]:
        """Draw `samples` answers to each row, without top-k or top-p. Temperature 0 is greedy."""
        require(Count, samples=samples, max_tokens=max_tokens, batch_size=batch_size)
        require(NonNegative, temperature=temperature)
        require(Seed, seed=seed)
        if rows:
            self.require_room(rows, max_tokens)
        repeated = [row for row in rows for _ in range(samples)]
        found, endings = list[Sample](), self.endings
        with global_rng.seeded(seed), evaluating(self.model), masks_trusted():
            for start in shown(range(0, len(repeated), batch_size), "Sampling", progress):
                inputs = self.encode(repeated[start : start + batch_size])
                with self._sampling(max_tokens, temperature):
                    whole = self.model.generate(**inputs)
                new = whole[:, inputs["input_ids"].shape[1] :].tolist()
                found += [self._sample(tokens, endings) for tokens in new]
        return [found[start : start + samples] for start in range(0, len(found), samples)]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that transformers, vLLM and `Policy` can load."""
        with bars_on_a_terminal_only():
            self.model.save_pretrained(Path(folder).expanduser())
        self.processor.save_pretrained(Path(folder).expanduser())

    def _sample(self, tokens: Tokens, endings: set[int]) -> Sample:
        end = next((place for place, token in enumerate(tokens) if token in endings), math.inf)
        tokens = tokens[: int(min(end + 1, len(tokens)))]
        text = self.tokenizer.decode(tokens, skip_special_tokens=True)
        return Sample(text, tokens, end < math.inf)

    @contextmanager
    def _sampling(self, max_tokens: int, temperature: float) -> Iterator[None]:
        """Sets aside the checkpoint's own top-k and penalties, which `generate` merges in."""
        inner = getattr(self.model, "get_base_model", lambda: self.model)()
        random = {"do_sample": True, "temperature": float(temperature), "top_k": 0}
        image = getattr(inner.config, "image_token_id", None)
        own = inner.generation_config
        inner.generation_config = import_transformers().GenerationConfig(
            max_new_tokens=max_tokens,
            eos_token_id=sorted(self.endings),
            pad_token_id=self.tokenizer.pad_token_id,
            suppress_tokens=None if image is None else [image],
            use_cache=True,
            disable_compile=True,
            **(random if temperature else {"do_sample": False}),
        )
        try:
            yield
        except RuntimeError as error:
            if "probability tensor" not in str(error):
                raise
            raise RunError("The model gave logits that are not finite.") from error
        finally:
            inner.generation_config = own


@contextmanager
def without_message(module: str, phrase: str) -> Iterator[None]:
    def is_kept(record: logging.LogRecord) -> bool:
        return phrase not in str(record.msg)

    (logger := logging.getLogger(module)).addFilter(is_kept)
    try:
        yield
    finally:
        logger.removeFilter(is_kept)


def masks_trusted() -> AbstractContextManager[None]:
    """Silence GPT-2's warning of a missing mask, which `generate` drops if it is all ones."""
    return without_message("transformers.modeling_utils", "passing in an `attention_mask`")


def _with_image(row: Row) -> Messages:
    """Return the row's messages with the image opening the first user message, as in TRL."""
    messages, image = [], row.get("image")
    for message in row["prompt"]:
        parts = [{"type": "text", "text": message["content"]}]
        if image is not None and message["role"] == "user":
            parts, image = [{"type": "image", "image": image}, *parts], None
        messages.append({"role": message["role"], "content": parts})
    return messages
