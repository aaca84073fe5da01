"""The text, the language models, and their training."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from fedlab.config.schema import Count, Section, TransformerModel
from fedlab.data import corpora
from fedlab.data.text import overlap_note
from fedlab.data.text_files import read_own_text
from fedlab.errors import InputError
from fedlab.models import global_rng
from fedlab.models.experts.transformer import TransformerExpert
from fedlab.models.hub import Source, from_hub
from fedlab.models.loading import load_weights, require_room
from fedlab.randomness import Stream
from fedlab.recipes.config import OwnFile

_HEADS, _BLOCKS, _WARM_UP = 4, 200, 0.03
_CHECKED = 64  # tokens of each test sequence that is looked for in the training text
_MOST_SCORED = 40_000  # tokens of each held-out split


class TextKeys(Section):
    path: OwnFile = None
    corpus: Literal["bundled", "fortunes"] = "bundled"
    length: Count = 64


class ModelKeys(Section):
    source: Source = None
    width: Count = 96
    layers: Count = 2

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % _HEADS:
            raise ValueError(f"model.width should be a multiple of {_HEADS}, the number of heads")
        return self


@dataclass(frozen=True)
class Text:
    """Of 200 blocks in a row, every tenth is for validation and every tenth for testing."""

    train: Tensor  # tokens
    held_out: dict[str, Tensor]  # [sequences, length]
    alphabet: list[int]  # the byte behind each token; empty under a model's own tokenizer
    length: int

    @classmethod
    def read(cls, keys: TextKeys, model: ModelKeys, notes: list[str]) -> Self:
        if keys.path:
            documents = read_own_text(Path(keys.path), notes)
        elif keys.corpus == "fortunes":
            documents = corpora.fortunes()["en"]
        else:
            documents = [
                text for kind in ("prose", "code") for text in corpora.bundled_text()[kind]
            ]
        text, alphabet = "\n".join(documents), np.zeros(0, int)
        if model.source:
            tokenizer = from_hub("AutoTokenizer", model.source)
            tokens = np.array(tokenizer.encode(text, add_special_tokens=False, verbose=False))
        else:
            alphabet, tokens = np.unique(
                np.frombuffer(text.encode(), np.uint8), return_inverse=True
            )
        if len(tokens) < _BLOCKS * keys.length or len(np.unique(tokens)) < 2 or keys.length < 2:
            raise InputError(
                f"The text has {len(tokens):,} tokens. It takes {_BLOCKS} times data.length, which "
                f"is {keys.length} and should be at least 2, and more than one kind of token."
            )
        blocks, held_out = torch.from_numpy(tokens).long().tensor_split(_BLOCKS), {}
        for split, first in (("validation", 4), ("test", 9)):
            whole = torch.cat([b.unfold(0, keys.length, keys.length) for b in blocks[first::10]])
            held_out[split] = whole[:: math.ceil(whole.numel() / _MOST_SCORED)]
        train = torch.cat([block for place, block in enumerate(blocks) if place % 5 != 4])
        test = torch.cat(blocks[9::10])
        notes += overlap_note(train[None], test.unfold(0, min(len(test), _CHECKED), _CHECKED))
        return cls(train, held_out, alphabet.tolist(), keys.length)

    def batches(self, size: int, seed: int) -> Iterator[Tensor]:
        windows, rng = (
            self.train.unfold(0, self.length, 1),
            Stream.of(seed).child("text").generator(),
        )
        while True:
            yield windows[rng.integers(len(windows), size=size)]


def build(keys: ModelKeys, symbols: int, length: int, seed: int, device: str = "cpu") -> nn.Module:
    with global_rng.seeded(Stream.of(seed).child("weights").seed()):
        if not keys.source:
            options = TransformerModel(
                name="transformer", width=keys.width, layers=keys.layers, heads=_HEADS
            )
            return TransformerExpert(options, length, symbols).to(device)
        model = load_weights("AutoModelForCausalLM", keys.source, device, "float32")
    require_room(model, length, "A sequence of data.length")
    return model


def loss_of(model: nn.Module, tokens: Tensor) -> Tensor:
    """Nats per token."""
    tokens = tokens.to(next(model.parameters()).device)
    if isinstance(model, TransformerExpert):
        return -model(tokens).mean()
    logits = model(tokens, use_cache=False).logits
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


@torch.no_grad()
def score(model: nn.Module, sequences: Tensor, batch_size: int) -> float:
    model.eval()
    return sum(float(loss_of(model, x)) * len(x) for x in sequences.split(batch_size)) / len(
        sequences
    )


def descend(
    optimizer: torch.optim.Optimizer, next_loss: Callable[[], Tensor], steps: int, seed: int
) -> Iterator[float]:
    """Each step's loss. The rate rises briefly, and then falls along a cosine to a tenth."""

    def factor(step: int) -> float:
        rise = min(1, (step + 1) / (_WARM_UP * steps))
        return rise * (0.55 + 0.45 * math.cos(math.pi * step / steps))

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    with global_rng.seeded(Stream.of(seed).child("dropout").seed()):
        for _ in range(steps):
            optimizer.zero_grad()
            (loss := next_loss()).backward()
            optimizer.step()
            schedule.step()
            yield float(loss.detach())
