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
from fedlab.errors import InputError, describe
from fedlab.user_code import load_function


@dataclass(frozen=True)
class Method:
    """A method's two classes."""

    strategy: type[Any]
    client: type[Any]

    def schema(self, is_custom: bool) -> type[Choice]:
        """The `method.*` keys: those that either half declares in its `Options`."""
        fields: dict[str, Any] = {
            name: (field.annotation, field)
            for half in (self.strategy, self.client)
            for name, field in half.Options.model_fields.items()
        }
        if taken := sorted(fields.keys() & {"name", "factory"}):
            raise InputError(f"method.{taken[0]} is fedlab's own key. Rename that option.")
        fields |= {"factory": (str, ...)} if is_custom else {}
        return create_model("MethodOptions", __base__=Choice, **fields)


def find_method(name: str, factory: str | None = None) -> Method:
    if name != "custom":
        entry = catalog.entry("method", name)
        return Method(load_class(entry["strategy"]), load_class(entry["client"]))
    if not isinstance(factory, str):
        raise InputError("method=custom needs method.factory=my_file.py:build.")
    from fedlab.client import Client
    from fedlab.strategy import Strategy

    for package in ("clients", "strategies"):  # before the file's own folder joins the path
        import_ours(package)
    build = load_function("method.factory", str(Path(factory).expanduser().absolute()))
    try:
        method = build()
    except Exception as error:
        raise InputError(
            f"method.factory: {Path(factory).name}() raised {describe(error)}"
        ) from error
    halves = (method.strategy, method.client) if isinstance(method, Method) else (None, None)
    for half, base in zip(halves, (Strategy, Client)):
        if not (isinstance(half, type) and issubclass(half, base)):
            raise InputError(
                f"method.factory: {Path(factory).name}() should return fedlab.methods.Method("
                "strategy, client), with a subclass of Strategy and one of Client."
            )
        if missing := sorted(getattr(half, "__abstractmethods__", ())):
            raise InputError(f"method.factory: {half.__name__} should define {missing[0]}.")
        if not issubclass(getattr(half, "Options"), Section):  # noqa: B009
            raise InputError(f"{half.__name__}.Options should extend fedlab.methods.Options.")
    return method


def method_of(options: Choice) -> Method:
    return find_method(options.name, getattr(options, "factory", None))


def options_for(schema: type[Section], method: Choice) -> Any:
    """The part of the `method.*` keys that one half declares."""
    return schema(**{name: getattr(method, name) for name in schema.model_fields})


def import_ours(module: str) -> ModuleType:
    _refuse_shadowing(module.partition(".")[0])
    return import_module(module)


def load_class(reference: str) -> type[Any]:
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
