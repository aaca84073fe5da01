"""Checks a library's arguments against their annotations, with messages that name them."""

from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from fedlab.errors import InputError

__all__: list[str] = []


def require(kind: Any, **arguments: Any) -> None:
    """`kind` is a type such as `Count`. NumPy's numbers pass, and texts of numbers do not."""
    adapter = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))
    for name, value in arguments.items():
        plain = value.item() if getattr(value, "shape", None) == () else value
        try:
            adapter.validate_python(plain, strict=True)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ").removeprefix("Input ")
            raise InputError(f"Bad value for {name}: {value!r} ({reason}).") from None
