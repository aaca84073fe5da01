"""Which keys decide a run's weights, and which may therefore change along the way."""

import json
import zlib
from typing import Any

from fedlab.config.compose import flatten
from fedlab.config.schema import Config

RESUMABLE_KEYS = (
    *("rounds", "workers", "eval.every", "checkpoint.every", "round.deadline", "round.quorum"),
    *("data.path", "model.factory", "method.factory", "states.memory_mb", "ray.address"),
    *("deploy.federation", "deploy.connection", "deploy.wait"),
)


def deciding_settings(config: Config) -> dict[str, Any]:
    settings = dict(flatten(config.as_dict()))
    for key in (*RESUMABLE_KEYS, "out"):
        settings.pop(key, None)
    for member in settings.get("model.members", ()):
        member.pop("factory", None)  # a path, which differs from machine to machine
    return settings


def settings_checksum(config: Config) -> str:
    """Equal on a server and a node that would compute the same. It skips what `auto` becomes."""
    settings = deciding_settings(config)
    for key in ("engine", "device", "clients", "partition.name", "attack.clip"):
        del settings[key]
    return f"{zlib.crc32(json.dumps(settings, sort_keys=True).encode()):08x}"
