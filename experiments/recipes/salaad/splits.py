"""Splits a text so that no held-out passage has been trained on."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.data.splitting.text import repeats, seen_before
from fedlab.support.errors import InputError

BLOCKS = 200
_PASSAGE = 256  # tokens
_MOST_SCORED = 40_000  # tokens of each held-out split


def split_tokens(
    tokens: NDArray[Any], length: int, notes: list[str], drop_repeats: bool = True
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the training tokens, and the validation and test sequences of `length` tokens.

    Of the text's blocks, every tenth is for validation and every tenth for testing.
    """
    if drop_repeats:
        tokens = _each_passage_once(tokens, notes)
    if not (count := min(BLOCKS, len(tokens) // length // 10 * 10)):
        raise _too_repetitive("validation")
    blocks = np.array_split(np.arange(len(tokens)), count)  # of places
    known = [tokens[np.concatenate(blocks[first : first + 4])] for first in range(0, count, 5)]
    train, held_out = torch.from_numpy(np.concatenate(known)).long(), {}
    for split, first in (("validation", 4), ("test", 9)):
        own = blocks[first::10]
        places = np.concatenate([b[: len(b) // length * length] for b in own]).reshape(-1, length)
        if drop_repeats:
            # By token and in the whole text, since a block may be shorter than a run.
            is_copied = repeats(known, tokens[:, None])[places].any(1)
            if is_copied.all():
                raise _too_repetitive(split)
            if is_copied.any():
                notes.append(
                    f"{is_copied.sum():,} of {len(places):,} {split} sequences are left out, since "
                    "they repeat a passage of another split."
                )
            places = places[~is_copied]
        whole = torch.from_numpy(tokens[places]).long()
        held_out[split] = whole[:: math.ceil(whole.numel() / _MOST_SCORED)]
        known += [tokens[block] for block in own]  # settings are chosen on the validation text
    return train, held_out


def _each_passage_once(tokens: NDArray[Any], notes: list[str]) -> NDArray[Any]:
    """Without this, a text that holds everything twice would have nothing left to test on."""
    passages = tokens[: len(tokens) // _PASSAGE * _PASSAGE].reshape(-1, _PASSAGE)
    if (again := seen_before(passages)).any():
        notes.append(
            f"{_PASSAGE * again.sum():,} of {len(tokens):,} tokens repeat an earlier passage, and "
            "are left out."
        )
    return np.concatenate([passages[~again].ravel(), tokens[passages.size :]])


def _too_repetitive(split: str) -> InputError:
    return InputError(
        f"The text repeats itself so much that no {split} sequence is new. Add text, or lower "
        "data.length."
    )
