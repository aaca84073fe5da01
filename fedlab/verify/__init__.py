"""Claims that a program can check, and the tools for checking them."""

from fedlab.verify.claims import Curves, Evidence, claim
from fedlab.verify.runner import main, verify
from fedlab.verify.stability import Stability, coupled_runs

__all__ = ["Curves", "Evidence", "Stability", "claim", "coupled_runs", "main", "verify"]
