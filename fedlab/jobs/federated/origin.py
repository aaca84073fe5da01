"""What a run started from, so that a resume cannot quietly become a different experiment."""

from pathlib import Path
from typing import Any

import numpy as np

from fedlab.config.deciding import deciding_settings
from fedlab.config.schema import Config
from fedlab.core.payload import Tensors
from fedlab.data.census import Census
from fedlab.data.federated import FederatedData, differ_by_rounding
from fedlab.models import frozen
from fedlab.rounds.federation import SCHEDULER, Federation
from fedlab.runs.checkpoints import Checkpoint
from fedlab.runs.sources import checksums, of_data
from fedlab.setup import Setup
from fedlab.support.errors import InputError, listing

_FROM_ELSEWHERE = "It needs the same files, Python and libraries as then."


def origin_of(federation: Federation) -> dict[str, Any]:
    config, census = federation.setup.config, federation.census
    data = {"data": census.fingerprint(), "sketch": _sketch(config, census)}
    return data | {"models": federation.setup.signature, "settings": _settings(config)}


def _settings(config: Config) -> dict[str, Any]:
    settings = deciding_settings(config)
    if table := getattr(config.clock, "path", None):
        settings["clock.path"] = of_data(Path(table))  # its content, wherever it lies
    return settings


def require_same_origin(checkpoint: Checkpoint, federation: Federation) -> None:
    then, now = checkpoint.origin, _settings(federation.setup.config)
    changed = [
        f"{key} was {value}"
        for key, value in then["settings"].items()
        if now.get(key, value) != value
    ]
    if changed:
        raise InputError(
            f"config.yaml was changed after the run began ({listing(changed)}). Undo that, or "
            "start a new run from it with fedlab run --config."
        )
    if not require_same_data(then, federation.setup.config, federation.census):
        federation.notes.append("The data differs by rounding from that of the run's start.")
    if _layout(federation.for_checkpoint()) != _layout(checkpoint.tensors):
        raise InputError(
            "The model's weights have other names or shapes than in the checkpoint. Name the "
            "original file with model.factory."
        )
    require_same_model(then["models"], federation.setup)


def require_same_data(then: dict[str, Any], config: Config, data: FederatedData | Census) -> bool:
    """Return whether it is the same to the bit, and not only up to rounding."""
    if then["data"] == data.fingerprint():
        return True
    if _differ_by_rounding(then["sketch"], _sketch(config, data)):
        return False
    has_path = getattr(config.data, "path", None)
    hint = "Name the original with data.path." if has_path else _FROM_ELSEWHERE
    raise InputError(f"The data is not the same as when the run began. {hint}")


def require_same_model(then: list[float], setup: Setup) -> None:
    now, sketch = setup.signature, setup.frozen_sketch
    if sketch and not frozen.are_alike(then[-len(sketch) :], sketch):
        if backbone := setup.architectures[0].backbone:
            raise InputError(
                f"{backbone.source} is no longer the model with which the run began, whose digest "
                "is in summary.json. Put the same files there again."
            )
        raise InputError(
            "The model's frozen weights are not those with which the run began. Build or load the "
            "same ones as then."
        )
    if len(then) != len(now) or not np.allclose(then, now, rtol=1e-3, atol=1e-4):
        raise InputError(
            "The model no longer computes what it did when the run began. Name the original file "
            "with model.factory."
        )


def _sketch(config: Config, data: FederatedData | Census) -> dict[str, Any] | None:
    """Generated, whitened or scaled data has other last bits on another processor. Where its
    source is known to be the same, a few sums tell that from other data.
    """
    if not isinstance(data, FederatedData) or config.data.name == "flower":
        return None
    source = checksums(config).get("data.path", "").rpartition("@")[2]
    if not source and getattr(config.data, "path", None):
        return None
    return {"source": source, "exact": data.fingerprint(floats=False), "floats": data.sketch()}


def _differ_by_rounding(then: dict[str, Any] | None, now: dict[str, Any] | None) -> bool:
    if not (then and now and all(then[key] == now[key] for key in ("source", "exact"))):
        return False
    return differ_by_rounding(then["floats"], now["floats"])


def _layout(tensors: Tensors) -> dict[str, object]:
    """Names and shapes. The server's own state may have grown, and a queue holds what it must."""
    return {
        name: name.startswith(("server/", "aggregator/")) or value.shape
        for name, value in tensors.items()
        if not name.startswith(f"{SCHEDULER}/")
    }
