"""Claims that a program can check, and the tools for checking them."""

import sys

from fedlab.checking.claims import Curves, Evidence, claim
from fedlab.checking.runner import verify
from fedlab.checking.selection import claims_of
from fedlab.checking.stability import Stability, coupled_runs
from fedlab.cli import commands

__all__ = ["Curves", "Evidence", "Stability", "claim", "coupled_runs", "main", "verify"]


def main(file: str) -> None:
    """Makes a file of claims a script: `python FILE [CLAIM ...] [KEY=VALUE ...] [--out DIR]`."""
    claims, words = claims_of(file), sys.argv[1:]
    named = [f"{file}:{word}" for word in words if word in claims]
    sys.exit(commands.main(["verify", *(named or [file]), *(w for w in words if w not in claims)]))
