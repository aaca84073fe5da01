"""A vision-language model whose prompt is a sequence of embeddings, which can be thinned."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL.Image import Image
from torch import Tensor, nn

from centralized.arguments import require
from centralized.language.loading import endings_of, evaluating
from centralized.language.progress import shown
from centralized.language.scoring import finite_logits
from fedlab.config.schema import Count
from fedlab.models.chat import template_options
from fedlab.models.loading import model_from, name_of, processor_of, require_room
from fedlab.readers.image_files import opened
from fedlab.support.errors import InputError, describe

_CACHE_BYTES, _READS_MORE = 2**31, "it reads more of a view than its tokens"
_SIDE_INPUTS = ("deepstack_visual_embeds", "cross_attention_states", "per_layer_inputs")


@dataclass(frozen=True, eq=False)
class Prompt:
    embeddings: Tensor  # [tokens, size]
    is_visual: Tensor
    positions: Tensor | None  # [axes, 1, tokens], if they are not simply counted

    @property
    def visual(self) -> Tensor:
        return self.embeddings[self.is_visual]

    def keeping(self, tokens: ArrayLike) -> "Prompt":
        """Return the prompt with all of its text, and only these visual tokens."""
        kept = ~self.is_visual
        kept[self.is_visual.nonzero()[np.asarray(tokens).tolist(), 0]] = True
        positions = None if self.positions is None else self.positions[..., kept]
        return Prompt(self.embeddings[kept], self.is_visual[kept], positions)


class _ReachedError(Exception):
    """Stops a forward pass at the decoder, and carries the decoder's inputs."""


class VisionModel:
    """A vision-language model whose visual tokens can be pruned.

    `source` is a name, a folder, or a loaded model with its `processor`. The tokens of each view
    are cached, so the weights must not change.
    """

    def __init__(
        self,
        source: Any,
        processor: Any = None,
        *,
        device: Any = "auto",
        dtype: Any = "auto",
        batch_size: int = 4,
    ) -> None:
        require(Count, batch_size=batch_size)
        self.model = model_from("AutoModelForImageTextToText", source, device, dtype)
        self.name = name_of(source)
        self.processor = processor_of("AutoProcessor", source, processor)
        self.batch_size, self._seen = batch_size, dict[bytes, Tensor]()
        self._probe()

    @classmethod
    def of(cls, source: Any) -> "VisionModel":
        return source if isinstance(source, cls) else cls(source)

    def inputs(self, images: Sequence[Image], question: str) -> Any:
        """Return the model's own inputs. Each view stays one tile, even if it could be split."""
        content = [*[{"type": "image"}] * len(images), {"type": "text", "text": question}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": content}],
            tokenize=False,
            add_generation_prompt=True,
            **template_options(self.processor),
        )
        tokenizer, splits = self.processor.tokenizer, "do_image_splitting"
        options = {splits: False} if hasattr(self.processor.image_processor, splits) else {}
        if tokenizer.bos_token and text.startswith(tokenizer.bos_token):
            options["add_special_tokens"] = False
        found = self.processor(text=[text], images=[list(images)], return_tensors="pt", **options)
        return found.to(self.model.device, dtype=self.model.dtype)

    def features(self, images: Sequence[Any], progress: bool = False) -> list[Tensor]:
        """Return each view's embeddings, [tokens, size], as the decoder reads them."""
        found: list[Tensor] = []
        for start in shown(range(0, len(images), self.batch_size), "Reading views", progress):
            batch = [opened(each) for each in images[start : start + self.batch_size]]
            keys = [hashlib.sha256(b"%d " % i.width + i.tobytes()).digest() for i in batch]
            new = {key: image for key, image in zip(keys, batch) if key not in self._seen}
            for size in {image.size for image in new.values()}:
                alike = {key: image for key, image in new.items() if image.size == size}
                self._seen |= zip(alike, self._encode(list(alike.values())))
            found += [self._seen[key] for key in keys]
            while sum(each.nbytes for each in self._seen.values()) > _CACHE_BYTES:
                del self._seen[next(iter(self._seen))]
        return found

    def grid(self, image: Any) -> tuple[int, int] | None:
        """Return the rows and columns of a view's tokens, if known. One separator may follow."""
        count, inputs = len(self.features([image])[0]), self.inputs([opened(image)], "?")
        ratio = 1.0
        if "image_grid_thw" in inputs:
            ratio = float(inputs["image_grid_thw"][0, 1] / inputs["image_grid_thw"][0, 2])
        rows, columns = round((count * ratio) ** 0.5), round((count / ratio) ** 0.5)
        return (rows, columns) if count - rows * columns in (0, 1) else None

    def prompt(self, images: Sequence[Any], question: str) -> Prompt:
        self.require_plain(question)
        images = [opened(each) for each in images]
        inputs, visual = self.inputs(images, question), torch.cat(self.features(images))
        given = self._at_the_decoder({k: v for k, v in inputs.items() if "pixel" not in k})
        embeddings, positions = given["inputs_embeds"][0].clone(), given.get("position_ids")
        is_visual = inputs["input_ids"][0] == self.model.config.image_token_id
        slots = is_visual.nonzero()[:, 0]
        if len(slots) < len(visual) or (len(slots) > len(visual) and len(images) > 1):
            raise InputError(f"The prompt has {len(slots)} places for {len(visual)} visual tokens.")
        embeddings[slots[: len(visual)]] = visual.to(embeddings)
        has_axes = positions is not None and positions.ndim == 3
        # Some models give a lone image more tiles than one among others.
        whole = Prompt(embeddings, is_visual, positions if has_axes else None)
        return whole.keeping(range(len(visual)))

    def require_plain(self, question: str) -> None:
        if not isinstance(question, str) or not question.strip():
            raise InputError(f"The question should be a text, not {question!r}.")
        if self.model.config.image_token_id in self.processor.tokenizer.encode(question):
            raise InputError(f"The question holds the model's mark for an image: {question!r}.")

    def next_logits(self, prompts: Sequence[Prompt]) -> Tensor:
        """Return next-token logits, [prompts, vocabulary]. Equally long prompts share a batch."""
        found: dict[int, Tensor] = {}
        for length in {len(prompt.embeddings) for prompt in prompts}:
            require_room(self.model, length, "The prompt")
            rows = {n: p for n, p in enumerate(prompts) if len(p.embeddings) == length}
            axes = [p.positions for p in rows.values() if p.positions is not None]
            embeddings = torch.stack([prompt.embeddings for prompt in rows.values()])
            found |= zip(rows, self._forward(embeddings, torch.cat(axes, 1) if axes else None))
        return torch.stack([found[n] for n in range(len(prompts))])

    def generate(self, prompt: Prompt, max_tokens: int) -> tuple[str, Tensor, float]:
        """Return the greedy answer, its first token's logits, and the seconds to that token."""
        tokens, first, seconds = self.greedy(prompt, max_tokens)
        return self.text_of(tokens), first, seconds

    def text_of(self, tokens: Sequence[int]) -> str:
        endings = endings_of(self.model, self.processor)
        whole = [token for token in tokens if token not in endings]
        return str(self.processor.tokenizer.decode(whole, skip_special_tokens=True)).strip()

    def log_probs(self, prompt: Prompt, answer: Sequence[int]) -> Tensor:
        """Return [tokens, vocabulary]: what the model expects before each token of an answer."""
        device, positions = self.model.device, prompt.positions
        if positions is not None:
            later = positions[..., -1:] + torch.arange(1, len(answer), device=positions.device)
            positions = torch.cat([positions, later], -1)
        with evaluating(self.model):
            read = torch.tensor(answer[:-1], dtype=torch.long, device=device)
            whole = torch.cat([prompt.embeddings, self.model.get_input_embeddings()(read)])[None]
            options = {"position_ids": positions, "use_cache": False}
            logits = self.model(inputs_embeds=whole, logits_to_keep=len(answer), **options).logits
        return finite_logits(logits[0]).cpu().double().log_softmax(1)

    def greedy(self, prompt: Prompt, max_tokens: int) -> tuple[list[int], Tensor, float]:
        """As `generate`, but with the answer's tokens, which include any that ends it."""
        from transformers import DynamicCache

        require_room(self.model, len(prompt.embeddings) + max_tokens, "The prompt with its answer")
        cache = DynamicCache(config=self.model.config)
        positions = prompt.positions
        tokens = list[int]()
        start = time.perf_counter()
        first = logits = self._forward(prompt.embeddings[None], positions, cache)[0]
        seconds = time.perf_counter() - start
        endings = endings_of(self.model, self.processor)
        while True:
            tokens.append(token := int(logits.argmax()))
            if token in endings or len(tokens) == max_tokens:
                return tokens, first, seconds
            if positions is not None:
                positions = positions[..., -1:] + 1
            with evaluating(self.model):
                ids = torch.tensor([[token]], device=self.model.device)
                logits = self._forward(self.model.get_input_embeddings()(ids), positions, cache)[0]

    def _forward(self, embeddings: Tensor, positions: Tensor | None, cache: Any = None) -> Tensor:
        options = {"position_ids": positions, "cache": cache, "use_cache": cache is not None}
        with evaluating(self.model):
            logits = self.model(inputs_embeds=embeddings, logits_to_keep=1, **options).logits
        return finite_logits(logits[:, -1]).float().cpu()

    def _encode(self, images: list[Image]) -> list[Tensor]:
        """Encode views of one size. A lone view is doubled, since some models would tile it."""
        inputs = self.inputs(shown_together := images * (1 + (len(images) == 1)), "?")
        given = self._at_the_decoder(inputs)
        if others := [name for name in _SIDE_INPUTS if given.get(name) is not None]:
            raise InputError(f"{_READS_MORE}, in {others[0]}")
        visual = given["inputs_embeds"][
            inputs["input_ids"] == self.model.config.image_token_id
        ].cpu()
        return [each.clone() for each in visual.chunk(len(shown_together))]

    def _at_the_decoder(self, inputs: Any) -> dict[str, Any]:
        def stop(_: nn.Module, __: Any, given: dict[str, Any]) -> None:
            raise _ReachedError(given)

        hook = self.model.get_decoder().register_forward_pre_hook(stop, with_kwargs=True)
        try:
            with hook, evaluating(self.model):
                self.model(**inputs)
        except _ReachedError as reached:
            return reached.args[0]
        raise InputError("its decoder is never called")

    def _probe(self) -> None:
        """Raise unless the model's logits for two views follow from their embeddings alone."""
        noise = np.random.default_rng(0).integers(256, size=(2, 56, 56, 3), dtype=np.uint8)
        images, cause = [opened(each) for each in noise], _READS_MORE
        try:
            with evaluating(self.model):
                own = self.model(**self.inputs(images, "What?"), logits_to_keep=1).logits[0].float()
            gaps = own.cpu() - self.next_logits([self.prompt(images, "What?")])
            # It is the same arithmetic in the same order, so even half precision nearly agrees.
            if gaps.std() <= max(1e-3, 4 * torch.finfo(self.model.dtype).eps) * float(own.std()):
                return
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = describe(error)
        raise InputError(f"{type(self.model).__name__} is not supported: {cause}.")
