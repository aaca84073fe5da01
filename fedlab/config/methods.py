"""Finds a method's two halves through its config file."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import create_model

from fedlab.config import catalog
from fedlab.config.schema import Choice, Section
from fedlab.errors import InputError


@dataclass(frozen=True)
class Method:
    strategy: type[Any]
    client: type[Any]

    def schema(self) -> type[Choice]:
        """The `method.*` keys: those that either half declares in its `Options`."""
        fields: dict[str, Any] = {
            name: (field.annotation, field)
            for half in (self.strategy, self.client)
            for name, field in half.Options.model_fields.items()
        }
        return create_model("MethodOptions", __base__=Choice, **fields)


def find_method(name: str) -> Method:
    entry = catalog.entry("method", name)
    return Method(_load(entry["strategy"]), _load(entry["client"]))


def options_for(schema: type[Section], method: Choice) -> Any:
    """The part of the `method.*` keys that one half declares."""
    return schema(**{name: getattr(method, name) for name in schema.model_fields})


def import_ours(module: str) -> ModuleType:
    _refuse_shadowing(module.partition(".")[0])
    return import_module(module)


def _load(reference: str) -> type[Any]:
    module, _, attribute = reference.partition(":")
    return getattr(import_ours(module), attribute)


def _refuse_shadowing(package: str) -> None:
    spec = find_spec(package)
    if spec is None:
        return
    found = Path(spec.origin or next(iter(spec.submodule_search_locations or [package])))
    if found.resolve() != catalog.INSTALL_ROOT / package / "__init__.py":
        raise InputError(
            f"{found} hides fedlab's own package '{package}' from Python. Rename it, start "
            "Python in another folder, or use the fedlab command, which works from here."
        )
