"""Hugging Face models as modules that take one tensor of samples.

A text is a row of tokens that ends in PADDING. A language model's row begins with the position of
the first token that counts, which under instruction tuning is the answer's first.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedlab.models.loading import context_of
from fedlab.support.images import channels_last

PADDING = -1
_ALIKE, _FEW_TOKENS = 0.75, 128  # of the longest sample of a pass; a smaller pass takes any
_WITHOUT_GRADIENTS = 4  # times as many tokens fit in a pass that keeps no activations


def cut_into_passes(lengths: list[int], most: int) -> list[list[int]]:
    """Group samples of similar lengths, so that no group is more than `most` padded tokens."""
    passes: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        width, count = (lengths[passes[-1][0]], len(passes[-1])) if passes else (most, 1)
        is_alike = lengths[row] >= _ALIKE * width or count * width < _FEW_TOKENS
        if is_alike and (count + 1) * width <= most:
            passes[-1].append(row)
        else:
            passes.append([row])
    return passes


class Wrapped(nn.Module):
    def __init__(self, model: Any, pass_tokens: int, is_bfloat16: bool) -> None:
        super().__init__()
        self.model, self._most, self._is_bfloat16 = model.eval(), pass_tokens, is_bfloat16

    def train(self, mode: bool = True) -> Self:
        """The model's dropout stays off, and its batch statistics stay as they were published."""
        self.training = mode
        return self

    def lengths(self, x: Tensor) -> list[int]:
        return (x != PADDING).sum(1).tolist()

    def passes(self, x: Tensor) -> list[list[int]]:
        return cut_into_passes(self.lengths(x), self._most)

    def forward(self, x: Tensor) -> Tensor:
        return self._in_passes(self._outputs, x, self.passes(x))

    def _outputs(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _in_passes(
        self, run: Callable[[Tensor], Tensor], x: Tensor, passes: list[list[int]]
    ) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self._is_bfloat16):
            outputs = torch.cat([run(x[rows]).to(x.dtype) for rows in passes])
        return outputs[torch.tensor([row for rows in passes for row in rows]).argsort()]


def _trimmed(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the tokens up to the longest sample's end, and which of them are real."""
    ids = x[:, : int((x != PADDING).sum(1).max())].long()
    return ids, ids != PADDING


class TextClassifier(Wrapped):
    def _outputs(self, x: Tensor) -> Tensor:
        ids, real = _trimmed(x)
        ids = ids.where(real, self.model.config.get_text_config().pad_token_id)
        return self.model(input_ids=ids, attention_mask=real.long()).logits


def side_of(processor: dict[str, Any]) -> int:
    size = processor.get("crop_size") or processor["size"]
    return size if isinstance(size, int) else size.get("height") or size["shortest_edge"]


class ImageClassifier(Wrapped):
    """Takes pixels from 0 to 1, and resizes and normalises them as the model was trained."""

    def __init__(
        self, model: Any, pass_tokens: int, is_bfloat16: bool, processor: dict[str, Any]
    ) -> None:
        super().__init__(model, pass_tokens, is_bfloat16)
        self._side, self._moments = side_of(processor), [[0.0], [1.0]]
        if processor.get("do_normalize", True):
            self._moments = [processor["image_mean"], processor["image_std"]]

    def lengths(self, x: Tensor) -> list[int]:
        return [(self._side // 16) ** 2] * len(x)  # the patches of a vision transformer

    def _outputs(self, x: Tensor) -> Tensor:
        x = x[:, None] if x.ndim == 3 else x.movedim(-1, 1) if channels_last(x.shape[1:]) else x
        x = F.interpolate(x, (self._side, self._side), mode="bilinear", antialias=True)
        mean, spread = x.new_tensor(self._moments)[..., None, None]
        return self.model(pixel_values=(x.expand(-1, 3, -1, -1) - mean) / spread).logits


class LanguageModel(Wrapped):
    """Returns the summed log-probability of each sample's counted tokens, as [samples, 1]."""

    def __init__(self, model: Any, pass_tokens: int, is_bfloat16: bool, endings: set[int]) -> None:
        super().__init__(model, pass_tokens, is_bfloat16)
        self._endings = sorted(endings)

    def lengths(self, x: Tensor) -> list[int]:
        return super().lengths(x[:, 1:])

    def forward(
        self,
        x: Tensor,
        new_tokens: int = 0,
        rng: torch.Generator | None = None,
        logits: bool = False,
    ) -> Tensor:
        """With `new_tokens`, it returns the greedy continuation of each prompt, up to its end.
        With `rng` too, that is sampled. With `logits`, it returns those of all counted tokens.
        """
        if logits:
            with torch.autocast(x.device.type, torch.bfloat16, enabled=self._is_bfloat16):
                return self._logits(x)[0]
        if not new_tokens:
            return super().forward(x)
        passes = cut_into_passes(x[:, 0].long().tolist(), _WITHOUT_GRADIENTS * self._most)
        return self._in_passes(lambda own: self._generated(own, new_tokens, rng), x, passes)

    def _logits(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the counted tokens' logits, those tokens, and their places."""
        ids, real = _trimmed(x[:, 1:])
        counted = (real & (torch.arange(ids.shape[1], device=x.device) >= x[:, :1]))[:, 1:]
        # Logits for the counted tokens alone, since a vocabulary's would fill the memory. No token
        # reads the padding, which comes after it.
        with self.model.get_output_embeddings().register_forward_pre_hook(
            lambda _, hidden: hidden[0][:, :-1][counted][None]
        ):
            given = {"input_ids": ids.clamp(min=0), "attention_mask": torch.ones_like(ids)}
            logits = self.model(**given, use_cache=False).logits[0]
        return logits.to(x.dtype), ids[:, 1:][counted], counted

    def _outputs(self, x: Tensor) -> Tensor:
        logits, tokens, counted = self._logits(x)
        losses = F.cross_entropy(logits, tokens, reduction="none")
        return -x.new_zeros(counted.shape).masked_scatter(counted, losses).sum(1, keepdim=True)

    def _generated(self, x: Tensor, new_tokens: int, rng: torch.Generator | None) -> Tensor:
        def with_gumbel_noise(_: Tensor, scores: Tensor) -> Tensor:
            """Its largest is an exact sample, and no global generator or top-k has a say."""
            return scores - torch.empty(scores.shape).exponential_(generator=rng).log().to(scores)

        width = int(x[:, 0].max())
        places = torch.arange(-width, 0, device=x.device) + x[:, :1].long()  # padded on the left
        whole = self.model.generate(
            input_ids=x[:, 1:].long().gather(1, places.clamp(min=0)),
            attention_mask=(places >= 0).long(),
            max_new_tokens=int(min(new_tokens, context_of(self.model) - width)),
            eos_token_id=self._endings,
            pad_token_id=self._endings[0],
            # Whatever the checkpoint's own settings for generation are.
            do_sample=False,
            logits_processor=[with_gumbel_noise] * (rng is not None),
            num_beams=1,
            repetition_penalty=1.0,
            **dict.fromkeys(("temperature", "top_p", "top_k", "max_length")),
        )
        ends = torch.isin(new := whole[:, width:], whole.new_tensor(self._endings)).long()
        new = new.masked_fill(ends.cumsum(1) > ends, PADDING)
        return F.pad(new, (0, new_tokens - new.shape[1]), value=PADDING)
