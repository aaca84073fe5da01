"""Class prototypes: the mean features of each class that a client holds."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.core.payload import Clients, Ragged, Replies
from fedlab.core.screening import Refused, require_layout
from fedlab.setup import Setup
from fedlab.stacking.model import Model
from fedlab.support.errors import InputError, listing
from fedlab.training.cohort import Cohort

__all__ = ["feature_width", "gather", "labelled", "pack", "prototypes_of", "screen", "unpack"]


def one_hot(labels: Tensor, classes: int, like: Tensor) -> Tensor:
    """A row of zeros for the label -1."""
    return F.one_hot(labels + 1, classes + 1)[..., 1:].to(like.dtype)


def prototypes_of(
    cohort: Cohort,
    model: Model,
    min_rows: int = 1,
    of: Literal["features", "activated", "logits"] = "features",
) -> dict[str, Ragged]:
    """A class with fewer than `min_rows` samples gets none."""
    like, classes = cohort.data.splits["train"].like, len(cohort.data.classes)
    width = classes if of == "logits" else model.network.architecture.feature_width or 0
    sums, counts = like.new_zeros(len(cohort), classes, width), like.new_zeros(len(cohort), classes)
    for batch in cohort.batches("train"):
        view, x = batch.view_of(model), batch.x
        values = (
            view(x) if of == "logits" else view.with_features(x, activated=of == "activated")[1]
        )
        members = one_hot(torch.where(batch.mask, batch.y, -1), classes, like)
        sums[: len(batch)] += members.mT @ values
        counts[: len(batch)] += members.sum(1)
    return pack(counts >= min_rows, sums / counts.clamp(min=1)[..., None])


def pack(held: Tensor, prototypes: Tensor) -> dict[str, Ragged]:
    """Return what travels, given `held` [clients, classes] and `prototypes` [.., .., width]."""
    labels = torch.arange(held.shape[1], dtype=torch.int32, device=held.device).expand(held.shape)
    return {"prototypes": Ragged.where(held, prototypes), "classes": Ragged.where(held, labels)}


def unpack(ragged: dict[str, Ragged], classes: int) -> tuple[Tensor, Tensor]:
    labels, rows = ragged["classes"], ragged["prototypes"].rows
    held = rows.new_zeros(len(labels.counts), classes, dtype=torch.bool)
    prototypes = rows.new_zeros(*held.shape, rows.shape[1])
    places = labels.owners(), labels.rows.long()
    held[places], prototypes[places] = True, rows
    return held, prototypes


def screen(replies: Replies, table: Tensor) -> None:
    """Each client's rows must be for distinct classes of a `table` [classes, F]."""
    layout = {"prototypes": table[0], "classes": torch.zeros((), dtype=torch.int32)}
    require_layout(replies.ragged, layout)
    labels = replies.ragged["classes"]
    places = labels.owners() * len(table) + labels.rows
    if (
        not torch.equal(labels.counts, replies.ragged["prototypes"].counts)
        or ((labels.rows < 0) | (labels.rows >= len(table))).any()
        or len(places.unique()) < len(places)
    ):
        raise Refused("the prototypes are not one each for known classes")


def gather(replies: list[Replies], classes: int) -> tuple[Clients, Tensor, Tensor]:
    """A round's senders in client order, with what `unpack` gives for them."""
    clients = np.concatenate([stack.clients for stack in replies])
    held, prototypes = (
        torch.cat(part) for part in zip(*(unpack(r.ragged, classes) for r in replies))
    )
    order = np.argsort(clients)
    return clients[order], held[order], prototypes[order]


def labelled(replies: Iterable[Replies], classes: int) -> tuple[Tensor, Tensor]:
    """Return all of a round's prototypes in client order, and their classes."""
    _, held, prototypes = gather(list(replies), classes)
    return prototypes[held], held.nonzero()[:, 1]


def feature_width(setup: Setup) -> int:
    widths = {architecture.feature_width for architecture in setup.architectures}
    if len(widths) == 1 and (width := widths.pop()):
        for each in setup.architectures:
            if each.features and not each.features.trained:
                raise InputError(
                    f"The model {each.label} trains nothing before its last layer, so "
                    f"method={setup.config.method.name} would have no features to shape."
                )
        return width
    found = (f"{each.label}: {each.feature_width or 'none'}" for each in setup.architectures)
    raise InputError(
        f"method={setup.config.method.name} needs every model to end in an nn.Linear layer, and "
        "all "
        f"those layers to have inputs of one width. The widths are {listing(found)}."
    )
