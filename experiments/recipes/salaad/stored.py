"""The model of a finished run."""

from pathlib import Path
from typing import Any

from torch import nn

from centralized.salaad import load_model
from experiments.recipes.salaad import language
from fedlab.composing.recipes import compose_any
from fedlab.core import saving
from fedlab.runs.folder import RunFolder
from fedlab.support import stored_json
from fedlab.support.errors import InputError

__all__ = ["load_run"]
ALPHABET = "alphabet.json"


def load_run(folder: saving.File) -> tuple[nn.Module, list[int]]:
    """All of L + S, for `shrink`, and the byte behind each token of a new transformer."""
    (run := RunFolder(Path(folder).expanduser())).require_run()
    if run.read_summary()["method"] != "salaad" or not run.is_complete():
        raise InputError(f"{folder} should hold a finished run of salaad.")
    config: Any = compose_any(["device=cpu"], run.read_config())
    alphabet = stored_json.read(run.path / ALPHABET, lambda bytes: bytes)
    dense = language.build(config.model, len(alphabet), config.data.length, config.seed)
    return load_model(dense, run.path / "model.safetensors").eval(), alphabet
