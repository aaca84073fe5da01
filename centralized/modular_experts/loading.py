"""An expert from the weights that a client uploaded."""

import torch

from centralized.modular_experts.expert import Expert
from centralized.modular_experts.ngram import NgramExpert
from fedlab.core.payload import Ragged, Tensors
from fedlab.core.screening import Refused, require_layout
from fedlab.models.architecture import Architecture


@torch.no_grad()
def expert_from(architecture: Architecture, flat: Tensors) -> Expert:
    expert = architecture.copy_module()
    assert isinstance(expert, Expert)
    expert.load(flat)
    return expert.eval()


def screen_upload(architecture: Architecture, upload: dict[str, Ragged]) -> None:
    weights = architecture.weights
    require_layout(upload, {name: weight.new_empty(()) for name, weight in weights.items()})
    if isinstance(architecture.module, NgramExpert):
        keys, counts = upload["keys"].rows, upload["counts"].rows
        if len(keys) != len(counts) or (keys.diff() <= 0).any() or (counts <= 0).any():
            raise Refused("the n-gram table is not sorted keys with positive counts")
    elif any(len(upload[name].rows) != weight.numel() for name, weight in weights.items()):
        raise Refused("the expert's weights have the wrong sizes")
