"""An exported model on disk: one safetensors file, as small as the model is in memory."""

from typing import Any

import torch
from torch import nn

from centralized.salaad import surgery
from centralized.salaad.layers import MergedLinear, SparseLowRankLinear
from fedlab.core import saving
from fedlab.support.errors import InputError

KIND = "sparse plus low-rank model"


def save_model(model: nn.Module, path: saving.File) -> None:
    saving.save(path, KIND, content_of(model))


def to_bytes(model: nn.Module) -> bytes:
    return saving.to_bytes(KIND, content_of(model))


def content_of(model: nn.Module) -> dict[str, Any]:
    tensors = model.state_dict(keep_vars=True)
    firsts = surgery.first_users(tensors)
    ours = SparseLowRankLinear | MergedLinear
    return {
        "layers": [name for name, layer in model.named_modules() if isinstance(layer, ours)],
        "tied": {name: first for name, first in firsts.items() if name != first},
        "tensors": {name: tensors[name] for name in dict.fromkeys(firsts.values())},
    }


def load_model(model: nn.Module, path: saving.File) -> nn.Module:
    """A copy of `model`, which is the dense architecture with any weights, as it was saved."""
    content = saving.load(path, KIND)
    tensors = content["tensors"] | {n: content["tensors"][f] for n, f in content["tied"].items()}
    layers: dict[str, nn.Module] = {}
    try:
        for name in content["layers"]:
            own = {
                k.rpartition(".")[2]: v for k, v in tensors.items() if k.rpartition(".")[0] == name
            }
            new = MergedLinear(**own) if "weight" in own else SparseLowRankLinear(**own)
            with torch.no_grad():
                old = surgery.matrix_of(model.get_submodule(name))
            if old.shape != (new.out_features, new.in_features):
                raise InputError(f"{path} is for another model: {name} has another shape.")
            layers[name] = new.to(old)
        matrices = {n: tensors.get(f"{n}.values", tensors.get(f"{n}.weight")) for n in layers}
        surgery.share_matrices(layers, surgery.first_users(matrices))
        (loaded := surgery.copy_with(model, layers)).load_state_dict(tensors)
    except (AttributeError, RuntimeError) as error:
        cause = (
            "Its layers have other names or kinds."
            if isinstance(error, AttributeError)
            else str(error).splitlines()[-1].strip()
        )
        raise InputError(f"{path} is for another model. {cause}") from None
    return loaded
