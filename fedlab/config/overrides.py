"""KEY=VALUE arguments: which keys exist, and what each value means."""

import re
from collections.abc import Iterable
from typing import Any, get_args

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from fedlab.config.schema import CHOICE_SCHEMAS
from fedlab.errors import InputError, listing, suggest


def split(arguments: Iterable[str]) -> dict[str, str]:
    """The text given for each key. A key's last value wins, as in Hydra."""
    texts = {}
    for argument in arguments:
        if not isinstance(argument, str) or "=" not in argument or argument.startswith("-"):
            raise InputError(f"{argument!r} is not of the form KEY=VALUE, such as rounds=5.")
        key, _, text = argument.partition("=")
        texts[key.strip().lstrip("+")] = text
    return texts


def keys_of(schema: type[BaseModel], prefix: str = "") -> dict[str, FieldInfo]:
    """Every dotted key of a schema, the sections themselves included."""
    keys = {}
    for name, field in schema.model_fields.items():
        keys[prefix + name] = field
        for option in _alternatives(field):
            if isinstance(option, type) and issubclass(option, BaseModel):
                keys |= keys_of(option, f"{prefix}{name}.")
    return keys


def unknown_key(key: str, known: Iterable[str], choices: dict[str, str]) -> InputError:
    group, _, name = key.partition(".")
    owners = [
        f"{group}={choice}"
        for choice, schema in CHOICE_SCHEMAS.get(group, {}).items()
        if name in schema.model_fields and name != "name"
    ]
    if owners:
        return InputError(
            f"{key} does not apply to {group}={choices[group]}. It goes with {listing(owners)}."
        )
    known = list(known)
    known = [name for name in known if not any(k.startswith(f"{name}.") for k in known)]
    known += choices
    same_ending = [other for other in known if other.endswith(f".{key}")]
    hint = f" Did you mean {listing(same_ending)}?" if same_ending else suggest(key, known)
    if key.startswith("eval.attack."):
        hint = " The scoring attack is always PGD, and takes eps, norm, steps and restarts."
    if group in choices:
        own = [other for other in known if other.startswith(f"{group}.")]
        hint = (
            suggest(key, own) + f" {group}={choices[group]} takes {listing(own, 20) or 'no keys'}."
        )
    return InputError(f"Unknown key {key}.{hint}")


def parse_value(key: str, text: str, field: FieldInfo) -> Any:
    """Text keys, such as paths, are taken as typed; all others follow Hydra's grammar."""
    if str in _alternatives(field):
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            return text[1:-1]
        if not text:
            raise InputError(f"{key} is empty. Give it a value, or leave it out.")
        return None if text == "null" else text
    if fraction := re.fullmatch(r"(\d+\.?\d*)/([1-9]\d*\.?\d*)", text):  # as in attack.eps=8/255
        return float(fraction[1]) / float(fraction[2])
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        raise InputError(f"Cannot read the value of {key}={text}.") from None
    if override.is_sweep_override():
        raise InputError(
            f"{key}={text} gives several values. Give one, with a point for decimals, or write "
            "a list in brackets, such as [64,32]."
        )
    return override.value()


def _alternatives(field: FieldInfo) -> tuple[Any, ...]:
    return (field.annotation, *get_args(field.annotation))
