"""From the words of `fedlab verify` to claims and their settings."""

import inspect
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from fedlab.checking.claims import Claim
from fedlab.config import catalog, overrides
from fedlab.config.catalog import import_ours
from fedlab.support.errors import InputError, listing, suggest
from fedlab.support.user_code import load_module


@dataclass(frozen=True)
class Job:
    """Some claims of one source. They run in one process, and so can share their measurements."""

    source: str  # a method's name, or the path of a user's file
    settings: dict[str, dict[str, Any]]  # by claim

    @property
    def method(self) -> str:
        return Path(self.source).stem


def claims_of(source: str) -> dict[str, Claim]:
    if source.endswith(".py"):
        module = load_module("verify", Path(source))
    else:
        module = import_ours(catalog.entry("method", source)["claims"])
    found = (
        getattr(value, "claim", None)
        for value in vars(module).values()
        if inspect.isfunction(value)
    )
    return {each.name: each for each in found if isinstance(each, Claim)}


def select(words: tuple[str, ...]) -> list[Job]:
    targets = [word for word in words if not re.match(r"\w+=", word)]
    texts = overrides.split(word for word in words if word not in targets)
    chosen: dict[str, dict[str, Claim]] = {}
    for target in targets or catalog.claims():
        for source, claims in _resolve(target).items():
            chosen.setdefault(source, {}).update(claims)
    known = {
        key
        for claims in chosen.values()
        for each in claims.values()
        for key in inspect.signature(each.measure).parameters
    }
    for key in texts:
        if key not in known:
            raise InputError(
                f"None of these claims takes {key}.{suggest(key, known)} They take "
                f"{listing(sorted(known), 30) or 'no keys'}."
            )
    return [
        Job(source, {name: _settings(each, texts) for name, each in claims.items()})
        for source, claims in chosen.items()
    ]


def _resolve(target: str) -> dict[str, dict[str, Claim]]:
    source, _, name = target.rpartition(":") if ":" in Path(target).name else (target, "", "")
    if source.endswith(".py"):
        sources = [str(Path(source).expanduser().absolute())]
    else:  # `fal` includes its variants, such as `fal_moreau`
        methods = catalog.claims()
        sources = [method for method in methods if f"{method}_".startswith(f"{source}_")]
        sources = [source] if name in methods.get(source, []) else sources
        if source not in methods:
            raise InputError(
                f"There are no claims for '{source}'.{suggest(source, methods)} Name a .py file, "
                f"or one of {listing(methods, 30)}."
            )
    found = {each: claims_of(each) for each in sources}
    names = [claim for claims in found.values() for claim in claims]
    if not names:
        raise InputError(f"{source} has no function marked with @claim.")
    if name and name not in names:
        raise InputError(
            f"{source} has no claim {name}.{suggest(name, names)} It has {listing(names, 30)}."
        )
    return {each: {name: claims[name]} for each, claims in found.items() if name in claims} or found


def _settings(claim: Claim, texts: dict[str, str]) -> dict[str, Any]:
    """Every argument of the claim: its default, or the text given, checked against its type."""
    hints, settings = get_type_hints(claim.measure, include_extras=True), {}
    for key, parameter in inspect.signature(claim.measure).parameters.items():
        settings[key] = parameter.default
        if key not in texts:
            continue
        kind = hints.get(key, Any if parameter.default is None else type(parameter.default))
        field = FieldInfo.from_annotation(kind)
        value = overrides.parse_value(key, texts[key], field)
        if (get_origin(field.annotation) or kind) in (tuple, list) and not isinstance(value, list):
            value = [value]
        try:
            settings[key] = TypeAdapter(
                kind, config=ConfigDict(allow_inf_nan=False)
            ).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise InputError(
                f"Bad value for {key} of {claim.name}: {texts[key]} ({reason})."
            ) from None
    return settings
