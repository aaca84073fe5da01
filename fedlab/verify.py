"""Claims that a program can check, and the tools for checking them."""

import sys

from fedlab.checking.claims import Curves, Evidence, claim
from fedlab.checking.planted import Planted, logistic, quadratic
from fedlab.checking.runner import verify
from fedlab.checking.selection import claims_of
from fedlab.checking.stability import Stability, coupled_runs
from fedlab.checking.trajectories import Trajectory, trajectory
from fedlab.cli import commands

__all__ = [
    "Curves",
    "Evidence",
    "Planted",
    "Stability",
    "Trajectory",
    "claim",
    "coupled_runs",
    "logistic",
    "main",
    "quadratic",
    "trajectory",
    "verify",
]


def main(file: str) -> None:
    """Makes a file of claims a script: `python FILE [CLAIM ...] [KEY=VALUE ...] [--out DIR]`."""
    claims, words = claims_of(file), sys.argv[1:]
    named = [f"{file}:{word}" for word in words if word in claims]
    sys.exit(commands.main(["verify", *(named or [file]), *(w for w in words if w not in claims)]))
