"""The keys of a single-node method. Its recipe declares them, with their defaults."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, ValidationError, create_model

from fedlab.config import catalog, overrides
from fedlab.config.compose import compose, explain, flatten, method_named
from fedlab.config.methods import load_class
from fedlab.config.schema import Config, Count, Section, Seed
from fedlab.errors import InputError

if TYPE_CHECKING:
    from fedlab.recipes.recipe import Recipe

_ANCHORED = AfterValidator(lambda text: text and str(Path(text).expanduser().absolute()))
OwnFile = Annotated[str | None, _ANCHORED]  # a path, or my_file.py:build


class RecipeConfig(Section):
    """Narrowed to a recipe's own sections before it is checked."""

    method: Any
    seed: Seed = 0
    workers: Count | None = None
    out: str | None = None

    def changed_keys(self) -> set[str]:
        defaults = dict(flatten(_validate(self.method.name, {}).as_dict()))
        return {key for key, value in flatten(self.as_dict()) if value != defaults[key]}

    def own_files(self) -> dict[str, str]:
        """By key, those that are given."""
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
        for key in ("method", "method.name", *["data"] * (given.get("data") == "file")):
            given.pop(key, None)
    for key in [*values, *texts]:
        if key not in keys or any(other.startswith(f"{key}.") for other in keys):
            raise overrides.not_a_recipes_key(key, keys, name)
    typed = {key: overrides.parse_value(key, text, keys[key]) for key, text in texts.items()}
    return _validate(name, values | typed)


def recipe_for(name: str) -> "type[Recipe]":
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
