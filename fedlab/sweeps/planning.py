"""From keys with several values to distinct runs, each with a folder named after its settings."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedlab.composing.federated import changed_keys
from fedlab.composing.recipes import RecipeConfig, compose_any
from fedlab.config import overrides
from fedlab.config.overrides import flatten
from fedlab.config.schema import Config
from fedlab.runs.settings import result_settings
from fedlab.runs.sources import checksums
from fedlab.support.errors import InputError

_MOST_RUNS = 10_000
_LONGEST_HINT = 80


@dataclass(frozen=True)
class Planned:
    config: Config | RecipeConfig
    folder: Path
    settings: dict[str, Any]


def plan(arguments: Sequence[str], saved: Mapping[str, Any] | None) -> tuple[Path, list[Planned]]:
    """The parent folder, and the runs. A key applies to those that take it; one at least must."""
    texts = overrides.split(arguments)
    out = texts.pop("out", None) or (saved or {}).get("out") or "runs/sweep"
    parent = Path(overrides.unquoted(str(out))).expanduser().absolute()
    values = {key: _values(key, text) for key, text in texts.items()}
    if (count := math.prod(map(len, values.values()))) > _MOST_RUNS:
        raise InputError(f"These keys make {count:,} runs, and a sweep may have {_MOST_RUNS:,}.")
    runs: dict[Path, Planned] = {}
    refusals, taken = dict[str, InputError](), set[str]()
    for combination in itertools.product(*values.values()):
        keys, from_file = dict(zip(values, combination)), dict(flatten(saved or {}))
        config = _compose_what_applies(keys, from_file, refusals)
        taken |= {*keys, *from_file}
        settings = result_settings(config.as_dict(), checksums(config))
        folder = parent / _name(config, settings)
        runs.setdefault(
            folder, Planned(config.model_copy(update={"out": str(folder)}), folder, settings)
        )
    for key in refusals.keys() - taken:
        raise refusals[key]
    return parent, list(runs.values())


def _values(key: str, text: str) -> list[str]:
    if span := re.fullmatch(r"range\((\d+(?:, ?\d+(?:, ?[1-9]\d*)?)?)\)", text):
        values = [*map(str, range(*map(int, span[1].split(",")))[: _MOST_RUNS + 1])]
    elif choices := re.fullmatch(r"choice\((.*)\)", text):
        return _values(key, choices[1])
    elif (
        key.endswith((".path", ".factory"))
        and Path(re.sub(r":\w+$", "", text)).expanduser().exists()
    ):
        values = [text]
    else:
        values = [value.strip() for value in overrides.split_at_commas(text)]
    if not values or not all(values):
        raise InputError(f"{key}={text} has an empty value.")
    return values


def _compose_what_applies(
    keys: dict[str, str], saved: dict[str, Any], refusals: dict[str, InputError]
) -> Config | RecipeConfig:
    """Removes from both the keys that belong to another choice, as method.mu does to fedprox."""
    while True:
        try:
            return compose_any([f"{key}={text}" for key, text in keys.items()], saved)
        except overrides.UnknownKeyError as error:
            if error.key not in keys and error.key not in saved:
                raise
            refusals.setdefault(error.key, error)
            keys.pop(error.key, None)
            saved.pop(error.key, None)


def _name(config: Config | RecipeConfig, settings: dict[str, Any]) -> str:
    """The checksum makes it unique. The words before it are for people."""
    flat = dict(flatten(config.as_dict()))
    if isinstance(config, RecipeConfig):
        choices, changed = [config.method.name], config.changed_keys()
    else:
        choices = [config.method.name, config.data.name, config.model.name, *config.pieces]
        changed = changed_keys(config)
    tuned = sorted(changed & settings.keys() - {"seed"})
    hints = [
        f"{k.rpartition('.')[2]}={flat[k]}"
        for k in tuned
        if k.startswith(("method.", "train.")) and not k.endswith(("factory", "loss", "update"))
    ]
    words = re.sub(r"[^\w=.-]+", "_", "_".join([*choices, *hints]), flags=re.ASCII)
    shared = json.dumps(
        {key: value for key, value in settings.items() if key != "seed"}, sort_keys=True
    )
    checksum = hashlib.sha256(shared.encode()).hexdigest()[:10]
    return f"{words[:_LONGEST_HINT]}_{checksum}_seed={config.seed}"
