"""KEY=VALUE arguments: which keys exist, and what each value means."""

import re
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any, get_args

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from fedlab.config import catalog
from fedlab.support.errors import InputError, listing, suggest


class UnknownKeyError(InputError):
    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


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
    others = catalog.classes_of(group) if group in choices and group != "method" else {}
    owners = [
        f"{group}={choice}"
        for choice, schema in others.items()
        if name in schema.model_fields and name != "name"
    ]
    if owners:
        return UnknownKeyError(
            f"{key} does not apply to {group}={choices[group]}. It goes with {listing(owners)}.",
            key,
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
    return UnknownKeyError(f"Unknown key {key}.{hint}", key)


def not_a_recipes_key(key: str, known: Iterable[str], method: str) -> InputError:
    known = list(known)
    known = [name for name in known if not any(k.startswith(f"{name}.") for k in known)]
    same_ending = [other for other in known if other.endswith(f".{key.rpartition('.')[2]}")]
    hint = f" Did you mean {listing(same_ending)}?" if same_ending else suggest(key, known)
    return UnknownKeyError(
        f"Unknown key {key}.{hint} method={method} takes {listing(known, 50)}.", key
    )


def parse_value(key: str, text: str, field: FieldInfo) -> Any:
    """Text keys, such as paths, are taken as typed; all others follow Hydra's grammar."""
    if is_text(field):
        if (inner := unquoted(text)) != text:
            return inner
        if not text:
            raise InputError(f"{key} is empty. Give it a value, or leave it out.")
        return None if text == "null" else text
    # Names of columns, and cells, may hold spaces and any letter.
    if field.annotation == list[str] or (key == "data.missing_codes" and text != "null"):
        inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        return [unquoted(name.strip()) for name in split_at_commas(inner) if name.strip()]
    if fraction := re.fullmatch(r"(\d+\.?\d*)/([1-9]\d*\.?\d*)", text):  # as in attack.eps=8/255
        return float(fraction[1]) / float(fraction[2])
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        raise InputError(f"Cannot read the value of {key}={text}.") from None
    if override.is_sweep_override():
        raise InputError(
            f"{key}={text} gives several values. Give one, with a point for decimals, write "
            "a list in brackets, such as [64,32], or add -m for a run with each."
        )
    return override.value()


def is_text(field: FieldInfo) -> bool:
    return field.annotation in (str, str | None)


def split_at_commas(text: str) -> list[str]:
    """Those inside brackets or quotes stay. An apostrophe within a word opens no quote."""
    parts, depth, quote = [""], 0, None
    for character in text:
        if quote:
            quote = None if character == quote else quote
        elif character in "'\"" and not parts[-1][-1:].isalnum():
            quote = character
        elif character == "," and depth <= 0:
            parts.append("")
            continue
        else:
            depth += (character in "([{") - (character in ")]}")
        parts[-1] += character
    return parts


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _alternatives(field: FieldInfo) -> tuple[Any, ...]:
    return (field.annotation, *get_args(field.annotation))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", deepcopy(value)
