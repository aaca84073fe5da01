"""Loads from Hugging Face by name or folder, without pickle or remote code."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from fedlab.support import extras
from fedlab.support.errors import InputError, describe


def _absolute_if_a_folder(source: str | None) -> str | None:
    is_folder = source and Path(source).expanduser().is_dir()
    return str(Path(str(source)).expanduser().absolute()) if is_folder else source


Source = Annotated[str | None, AfterValidator(_absolute_if_a_folder)]


def import_transformers() -> Any:
    return extras.optional("transformers")


def from_hub(loader: str, source: str, **options: Any) -> Any:
    """`transformers.<loader>.from_pretrained(source)`, with its failures as bad input."""
    load = getattr(import_transformers(), loader).from_pretrained
    if source.startswith((".", "/", "~")) and not Path(source).expanduser().is_dir():
        raise InputError(f"Cannot load the model {source}: there is no such folder.")
    try:
        with bars_on_a_terminal_only():
            return load(_absolute_if_a_folder(source), trust_remote_code=False, **options)
    except Exception as error:
        raise InputError(f"Cannot load the model {source}: {describe(error)}") from error


@contextmanager
def bars_on_a_terminal_only() -> Iterator[None]:
    bars = import_transformers().logging
    hidden = bars.is_progress_bar_enabled() and not sys.stderr.isatty()
    if hidden:
        bars.disable_progress_bar()
    try:
        yield
    finally:
        if hidden:
            bars.enable_progress_bar()
