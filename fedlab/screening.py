"""Checks of a reply, before any of it reaches a model."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from fedlab.errors import listing
from fedlab.payload import Clients, Ragged, Replies, Tensors

_COUNTED = ("correct", "robust", "blind", "signs")  # scores that count samples
_SCORES = ("accuracy", "client_accuracy", "robust_accuracy", "loss", "rmse", "mae", "r2")
# A method's metric of such a name would be printed and compared as if it were ours.
RESERVED_METRICS = frozenset(
    (
        *(prefix + score for score in _SCORES for prefix in ("", "val_")),
        *("round", "seconds", "bytes_up", "bytes_down", "eval_bytes_down", "train_loss"),
        *("failed_clients", "unscored_clients", "dropped_clients", "unattacked_samples"),
        *("skipped_rounds", "worst_loss"),
    )
)


class Refused(Exception):
    """A reply that cannot be right. The message says why."""


def require_layout(
    sent: Mapping[str, Tensor | Ragged], templates: Tensors, what: str = "arrays"
) -> None:
    """The same names, and for each client or ragged row the template's shape and type."""
    if sent.keys() != templates.keys():
        raise Refused(
            f"missing or unknown {what}: {listing(sorted(sent.keys() ^ templates.keys()))}"
        )
    for name, template in templates.items():
        value = sent[name]
        value = value.rows if isinstance(value, Ragged) else value
        if value.shape[1:] != template.shape or value.dtype != template.dtype:
            raise Refused(
                f"{name} is {value.dtype} of shape {list(value.shape[1:])}, not {template.dtype} "
                f"of shape {list(template.shape)}"
            )


def require_scalars(replies: Replies, *names: str) -> None:
    if missing := [name for name in names if name not in replies.scalars]:
        raise Refused(f"no value for {listing(missing)}")


def require_possible_counts(task: str, replies: Replies, sizes: dict[str, Clients]) -> None:
    """No client can have used more samples than it holds, or scored others than its own."""
    require_scalars(replies, "num-examples")
    held = {split: counts[replies.clients] for split, counts in sizes.items()}
    usable = [n for split, n in held.items() if (split in ("test", "val")) == (task != "train")]
    _require_count("num-examples", replies.examples, 0, np.maximum.reduce(usable))
    for name, values in replies.scalars.items():
        split, _, score = name.partition("/")
        if split in held and score == "samples":
            _require_count(name, values, held[split], held[split])
        elif split in held:
            require_scalars(replies, f"{split}/samples")
            if score in _COUNTED:
                _require_count(name, values, 0, held[split])
        elif split in ("total", "peak") and score in RESERVED_METRICS:
            raise Refused(f"{name} would replace one of the server's metrics")
        elif split == "peak" and f"total/{score}" in replies.scalars:
            raise Refused(f"{name} and total/{score} would be the same metric")


def _require_count(name: str, values: Tensor, low: Clients | int, high: Clients) -> None:
    counts = values.to("cpu", torch.float64).numpy()
    if (wrong := ~((counts >= low) & (counts <= high) & (counts == counts.round()))).any():
        place = wrong.argmax()
        raise Refused(f"{name}={counts[place]:g} is impossible with {high[place]} samples")
