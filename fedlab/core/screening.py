"""Checks of a reply, before any of it reaches a model."""

from collections.abc import Mapping

from torch import Tensor

from fedlab.core.payload import Ragged, Replies, Tensors
from fedlab.support.errors import listing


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
