"""The keys of a single-node method. Its recipe declares them, with their defaults."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationError, create_model

from fedlab.composing.federated import compose, explain, method_named
from fedlab.config import catalog, overrides
from fedlab.config.catalog import load_class
from fedlab.config.overrides import flatten
from fedlab.config.schema import Config, Count, RunProtocol, Section, Seed
from fedlab.support.errors import InputError

_ANCHORED = AfterValidator(lambda text: text and str(Path(text).expanduser().absolute()))
OwnFile = Annotated[str | None, _ANCHORED]  # a path, or my_file.py:build


class RecipeConfig(Section):
    """Narrowed to a recipe's own sections before it is checked."""

    method: Any
    seed: Seed = 0
    workers: Count | None = None
    out: str | None = None
    protocol: RunProtocol = 2

    def changed_keys(self) -> set[str]:
        defaults = dict(flatten(_validate(self.method.name, {}).as_dict()))
        return {key for key, value in flatten(self.as_dict()) if value != defaults[key]}

    def resumable_keys(self) -> list[str]:
        has_encoding = hasattr(getattr(self, "data", None), "encoding")
        return ["workers", *self.own_files(), *(["data.encoding"] if has_encoding else [])]

    def own_files(self) -> dict[str, str]:
        """Return the paths of the user's files that are given, by key."""
        keys, values = overrides.keys_of(type(self)), dict(flatten(self.as_dict()))
        return {key: v for key, v in values.items() if v and _ANCHORED in keys[key].metadata}


def compose_any(
    arguments: Iterable[str], saved: Mapping[str, Any] | None = None
) -> Config | RecipeConfig:
    """As `compose`, for a method of either kind."""
    texts, values = overrides.split(arguments := list(arguments)), dict(flatten(saved or {}))
    name, earlier = method_named(texts, values), method_named({}, values)
    if earlier not in (None, name) and any(map(catalog.is_single_node, (name, earlier))):
        raise InputError(f"The config file is for method={earlier}, whose keys do not fit {name}.")
    if not catalog.is_single_node(name):
        return compose(arguments, saved)
    keys = overrides.keys_of(_schema(name))
    del keys["method.name"]
    for given in (texts, values):
        given.pop("method", None)
        given.pop("method.name", None)
        if given.get("data") == "file":  # a recipe needs only data.path, and accepts this too
            del given["data"]
    del keys["protocol"]
    for key in [*(key for key in values if key != "protocol"), *texts]:
        if key not in keys or any(other.startswith(f"{key}.") for other in keys):
            raise overrides.not_a_recipes_key(key, keys, name)
    typed = {key: overrides.parse_value(key, text, keys[key]) for key, text in texts.items()}
    return _validate(name, values | typed)


def recipe_for(name: str) -> type[Any]:
    """Return the subclass of `Recipe` that a single-node method's file names."""
    return load_class(catalog.entry("method", name)["recipe"])


def _validate(name: str, values: dict[str, Any]) -> RecipeConfig:
    schema = _schema(name)
    tree: dict[str, Any] = {key: {} for key, f in schema.model_fields.items() if f.is_required()}
    for key, value in (values | {"method.name": name}).items():
        section, _, leaf = key.rpartition(".")
        (tree[section] if section else tree)[leaf] = value
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        raise explain(error, overrides.keys_of(schema), {"method": name}) from None


@cache
def _schema(name: str) -> type[RecipeConfig]:
    keys = recipe_for(name).Keys
    own: Any = keys.model_fields["method"].annotation
    named = create_model("MethodOptions", __base__=own, name=(str, ...))
    return create_model("Config", __base__=keys, method=(named, ...))
