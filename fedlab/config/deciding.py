"""Which keys decide a run's weights, and which may therefore change along the way."""

import json
import zlib
from pathlib import Path
from typing import Any

from fedlab.config.code import file_places
from fedlab.config.overrides import flatten
from fedlab.config.schema import Config

RESUMABLE_KEYS = (
    *("rounds", "workers", "eval.every", "checkpoint.every", "round.deadline", "round.quorum"),
    *("data.path", "model.factory", "method.factory", "states.memory_mb", "ray.address"),
    *("data.test_file", "data.schema", "data.encoding", "report.samples", "report.alone"),
    *("data.factory", "model.weights", "clock.path"),
    *("deploy.federation", "deploy.connection", "deploy.wait"),
)
MOVABLE_KEYS = ("train.loss", "train.update", "eval.metrics")  # their files' folders may change


def deciding_settings(config: Config) -> dict[str, Any]:
    tree = config.as_dict()
    for holder, index in file_places(tree):
        holder[index] = Path(holder[index]).name
    settings = dict(flatten(tree))
    for key in (*RESUMABLE_KEYS, "out", "eval.check_warm_start"):
        settings.pop(key, None)
    for member in settings.get("model.members", ()):
        for path in ("factory", "weights"):  # which differs from machine to machine
            member.pop(path, None)
        if member.get("output", 0) is None:  # release 0.1.0 had no such key
            del member["output"]
    return settings


def settings_checksum(config: Config) -> str:
    """Equal on a server and a node that would compute the same. It skips what `auto` becomes."""
    settings = deciding_settings(config)
    for key in ("engine", "device", "clients", "partition.name", "attack.clip"):
        del settings[key]
    return f"{zlib.crc32(json.dumps(settings, sort_keys=True).encode()):08x}"
