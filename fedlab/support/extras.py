"""The libraries that come with an extra, and the command that installs a missing one."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from fedlab.support.errors import InputError

EXTRAS = {
    "accelerate": "post-training",
    "datasets": "datasets",
    "flwr_datasets": "datasets",
    "foolbox": "benchmarks",
    "gymnasium": "control",
    "ot": "language",
    "peft": "language",
    "pfl": "benchmarks",
    "ray": "simulation",
    "rdkit": "molecules",
    "transformers": "language",
    "trl": "post-training",
}


def install_command(library: str) -> str:
    """pip keeps the installed fedlab, wherever that came from, and adds the extra's libraries."""
    return f"pip install 'fedlab-flower[{EXTRAS[library]}]'"


def require(*libraries: str) -> None:
    """Imports none of them."""
    for library in libraries:
        if find_spec(library) is None:
            raise InputError(f"This needs {library}: {install_command(library)}")


def optional(module: str) -> Any:
    require(module.partition(".")[0])
    return import_module(module)
