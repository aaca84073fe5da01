"""Checks a library's arguments against their annotations, with messages that name them."""

import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from fedlab.support.errors import InputError, listing, suggest

__all__: list[str] = []
Kind = TypeVar("Kind", bound=BaseModel)


def require(kind: Any, **arguments: Any) -> None:
    """Raise unless each argument has the type `kind`, such as `Count`.

    NumPy's numbers are accepted, and strings such as "3" are not.
    """
    adapter = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))
    for name, value in arguments.items():
        plain = value.item() if getattr(value, "shape", None) == () else value
        try:
            adapter.validate_python(plain, strict=True)
        except ValidationError as error:
            raise InputError(f"Bad value for {name}: {value!r} ({_reason(error)}).") from None


def checked(kind: type[Kind], given: Mapping[str, Any]) -> Kind:
    """Validate keyword arguments against the settings class `kind`, and return its instance."""
    if unknown := sorted(set(given) - set(kind.model_fields)):
        hint, known = suggest(unknown[0], kind.model_fields), listing(kind.model_fields, 30)
        raise InputError(f"There is no setting {unknown[0]}.{hint} These are: {known}.")
    try:
        return kind(**given)
    except ValidationError as error:
        if not (place := error.errors()[0]["loc"]):
            raise InputError(_reason(error)) from None
        value = given[str(place[0])]
        raise InputError(f"Bad value for {place[0]}: {value!r} ({_reason(error)}).") from None


def defaults_of(function: Callable[..., Any]) -> SimpleNamespace:
    """Return the default arguments of a function or class, as attributes.

    A recipe's key takes its default from here, so that the library alone states the value.
    """
    parameters = inspect.signature(function).parameters.values()
    return SimpleNamespace(**{p.name: p.default for p in parameters if p.default is not p.empty})


def _reason(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ").removeprefix("Input ")
