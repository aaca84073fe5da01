"""A module with BatchNorm for many clients at once, on a GPU."""

from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.func import vmap

from fedlab.core.payload import Tensors
from fedlab.stacking.general import VmapNetwork
from fedlab.stacking.model import Model, Network, Outputs
from fedlab.support.errors import RunError


class BatchNormNetwork(VmapNetwork):
    """Padding would enter a batch's statistics. So in training, neighbours in the stack whose
    batches are equally long run together, on their real samples alone.
    """

    path = "batched (vmap, with each client's own batch statistics)"

    def forward(self, model: Model, x: Tensor) -> Outputs:
        if not model.training:
            return super().forward(model, x)

        def run(weights: Tensors, x: Tensor, client: Tensor) -> tuple[Tensor, Tensor]:
            return self._run(model, weights, x, client)

        runs = [(count, len(list(each))) for count, each in groupby(_real_samples(model, x))]
        lengths, width = [length for _, length in runs], x.shape[1]
        weights = {name: value.split(lengths) for name, value in model.weights.items()}
        clients, found = torch.arange(len(x), device=x.device).split(lengths), []
        for place, ((count, _), own) in enumerate(zip(runs, x.split(lengths))):
            theirs = {name: parts[place] for name, parts in weights.items()}
            both = vmap(run)(theirs, own[:, :count], clients[place])
            found.append([torch.cat([v, v[:, :1].expand(-1, width - count, -1)], 1) for v in both])
        outputs, features = map(torch.cat, zip(*found))
        return Outputs(self.architecture.logits(outputs, True), features, outputs)

    def forward_variants(self, model: Model, variants: Tensors, x: Tensor) -> Tensor:
        return Network.forward_variants(self, model, variants, x)


def _real_samples(model: Model, x: Tensor) -> list[int]:
    counts = model.counts
    if len(x) == 1 or (counts is not None and np.all(counts == counts[0])):
        return [x.shape[1]] * len(x)
    if counts is None or x.shape[:2] != (len(counts), counts.max()):
        raise RunError("BatchNorm cannot tell which of these samples are padding")
    return counts.tolist()
