"""`model.weights`: a start from weights that exist already."""

import json
from pathlib import Path
from typing import Any

import safetensors
from torch import nn

from fedlab.core.payload import Tensors
from fedlab.models.build import ModelChoice, stored_start
from fedlab.support.errors import InputError, describe, listing


class GeneralModel(ModelChoice):
    """A model that serves whichever task the data poses."""

    weights: str | None = None

    @property
    def has_own_start(self) -> bool:
        return self.weights is not None

    def started(self, module: nn.Module) -> nn.Module:
        if self.has_own_start and (stored := stored_start()) is not None:
            _load(module, stored, "The weights with which the run began")
        elif self.weights:
            _load(module, read_weights(self.weights)[0], f"The weights in {self.weights}")
        return module


def weights_file(name: str) -> Path:
    return Path(name, "model.safetensors") if Path(name).is_dir() else Path(name)


def read_weights(name: str) -> tuple[Tensors, dict[str, Any]]:
    """Return the weights in a file or a run folder, and what fedlab has noted if it wrote them."""
    if not weights_file(name).exists() and Path(name, "personal").is_dir():
        raise InputError(
            f"model.weights: each client of that run has its own model. Name one, such as "
            f"{Path(name, 'personal', 'client-0.safetensors')}."
        )
    try:
        with safetensors.safe_open(path := weights_file(name), "pt") as file:
            about = json.loads((file.metadata() or {}).get("fedlab", "{}"))
            return {key: file.get_tensor(key) for key in file.keys()}, about  # noqa: SIM118
    except OSError as error:
        raise InputError(f"model.weights: cannot read {path}: {describe(error)}") from None
    except (safetensors.SafetensorError, ValueError):
        raise InputError(
            f"model.weights: {path} is no safetensors file, and fedlab never unpickles. Save the "
            "model with safetensors.torch.save_model(model, path)."
        ) from None


def _load(module: nn.Module, weights: Tensors, what: str) -> None:
    own = module.state_dict(keep_vars=True)
    given = {id(own[name]) for name in weights.keys() & own.keys()}  # a tied weight is saved once
    odd = [name for name, value in own.items() if id(value) not in given]
    odd += [name for name in weights if name not in own]
    if odd:
        raise InputError(f"{what} do not fit the model: only one of them has {listing(odd, 3)}.")
    try:
        module.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise InputError(f"{what} do not fit the model: {cause}") from None
