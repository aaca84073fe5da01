"""The `fedlab` command."""

from fedlab.cli.commands import main

__all__ = ["main"]
