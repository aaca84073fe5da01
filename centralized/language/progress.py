"""A bar on standard error, for work that a person waits for."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def shown(items: Sequence[T], title: str, progress: bool) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    live = progress and (console.is_terminal or console.is_jupyter)
    return track(items, title, console=console, transient=True) if live else items
