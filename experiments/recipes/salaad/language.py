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

from centralized.modular_experts.transformer import TransformerExpert, TransformerModel
from experiments.recipes.salaad.splits import BLOCKS, split_tokens
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count, Encoding, Section
from fedlab.core import global_rng
from fedlab.core.randomness import Stream
from fedlab.models.hub import Source, from_hub
from fedlab.models.loading import load_weights, require_room
from fedlab.readers import corpora
from fedlab.readers.text_files import read_own_text
from fedlab.support.errors import InputError

_HEADS, _WARM_UP = 4, 0.03


class TextKeys(Section):
    path: OwnFile = None
    corpus: Literal["bundled", "fortunes"] = "bundled"
    length: Count = 64
    encoding: Encoding = None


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
    train: Tensor  # tokens
    held_out: dict[str, Tensor]  # [sequences, length]
    alphabet: list[int]  # the byte behind each token; empty under a model's own tokenizer
    length: int

    @classmethod
    def read(cls, keys: TextKeys, model: ModelKeys, notes: list[str], protocol: int = 2) -> Self:
        if keys.path:
            documents = read_own_text(Path(keys.path), keys.encoding)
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
        if len(tokens) < BLOCKS * keys.length or len(np.unique(tokens)) < 2 or keys.length < 2:
            raise InputError(
                f"The text has {len(tokens):,} tokens. It takes {BLOCKS} times data.length, which "
                f"is {keys.length} and should be at least 2, and more than one kind of token."
            )
        train, held_out = split_tokens(tokens, keys.length, notes, drop_repeats=protocol > 1)
        return cls(train, held_out, alphabet.tolist(), keys.length)

    def batches(self, size: int, seed: int) -> Iterator[Tensor]:
        windows = self.train.unfold(0, self.length, 1)
        rng = Stream.of(seed).child("text").generator()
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
    """Return the mean loss in nats per token."""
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
    """Train, and yield each step's loss. The rate warms up, then decays by a cosine to a tenth."""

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
