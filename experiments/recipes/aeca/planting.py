"""Makes membership known, by training a copy of the model on some texts."""

from typing import Any

import torch
from torch.nn import functional as F

from centralized.language.loading import Tokens
from fedlab.core import global_rng
from fedlab.support.errors import RunError


def fine_tune(
    model: Any, texts: list[Tokens], epochs: int, rate: float, size: int, seed: int
) -> None:
    """In place, with AdamW in float32: in half precision such small steps round to nothing.

    Not TRL's trainer, so that AECA needs the `language` extra alone.
    """
    dtype = model.dtype
    optimizer = torch.optim.AdamW(model.float().train().parameters(), rate, weight_decay=0)
    with global_rng.seeded(seed):
        for _ in range(epochs):
            for batch in torch.randperm(len(texts)).split(size):
                rows = [torch.tensor(texts[index], device=model.device) for index in batch]
                labels = torch.nn.utils.rnn.pad_sequence(rows, True, -100)
                logits = model(labels.clamp_min(0), attention_mask=labels >= 0).logits
                loss = F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
                if not loss.isfinite():
                    raise RunError("Fine-tuning diverged. Lower method.learning_rate.")
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
    model.to(dtype).eval()
