"""An expert from the weights that a client uploaded."""

from copy import deepcopy

import torch

from fedlab.models.architecture import Architecture
from fedlab.models.experts.base import Expert
from fedlab.payload import Tensors


@torch.no_grad()
def expert_from(architecture: Architecture, flat: Tensors) -> Expert:
    expert = deepcopy(architecture.module)
    assert isinstance(expert, Expert)
    expert.load(flat)
    return expert.eval()
