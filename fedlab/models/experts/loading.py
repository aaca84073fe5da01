"""An expert from the weights that a client uploaded."""

from copy import deepcopy

import torch

from fedlab.models.architecture import Architecture
from fedlab.models.experts.base import Expert
from fedlab.models.experts.ngram import NgramExpert
from fedlab.payload import Ragged, Tensors
from fedlab.screening import Refused, require_layout


@torch.no_grad()
def expert_from(architecture: Architecture, flat: Tensors) -> Expert:
    expert = deepcopy(architecture.module)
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
