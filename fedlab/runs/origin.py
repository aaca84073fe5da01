"""What a run started from, so that a resume cannot quietly become a different experiment."""

from typing import Any

import numpy as np

from fedlab.config.deciding import deciding_settings
from fedlab.errors import InputError, listing
from fedlab.federation import Federation
from fedlab.payload import Tensors
from fedlab.runs.checkpoints import Checkpoint


def origin_of(federation: Federation) -> dict[str, Any]:
    settings = deciding_settings(federation.setup.config)
    signature = federation.setup.signature
    return {"data": federation.census.fingerprint(), "models": signature, "settings": settings}


def require_same_origin(checkpoint: Checkpoint, federation: Federation) -> None:
    then, now = checkpoint.origin, origin_of(federation)
    changed = [
        f"{key} was {value}"
        for key, value in then["settings"].items()
        if now["settings"].get(key, value) != value
    ]
    if changed:
        raise InputError(
            f"config.yaml was changed after the run began ({listing(changed)}). Undo that, or "
            "start a new run from it with fedlab run --config."
        )
    if then["data"] != now["data"]:
        raise InputError(
            "The data is not the same as when the run began. Name the original with data.path."
        )
    if _layout(federation.for_checkpoint()) != _layout(checkpoint.tensors):
        raise InputError(
            "The model's weights have other names or shapes than in the checkpoint. Name the "
            "original file with model.factory."
        )
    require_same_model(then["models"], now["models"])


def require_same_model(then: list[float], now: list[float]) -> None:
    if len(then) != len(now) or not np.allclose(then, now, rtol=1e-3, atol=1e-4):
        raise InputError(
            "The model no longer computes what it did when the run began. Name the original file "
            "with model.factory."
        )


def _layout(tensors: Tensors) -> dict[str, object]:
    """Names and shapes. The server's own state may have grown."""
    return {name: name.startswith("server/") or value.shape for name, value in tensors.items()}
