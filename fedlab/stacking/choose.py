"""Picks how an architecture runs, from its structure alone and never from a timing."""

import warnings

import numpy as np
import torch
from torch import nn

from fedlab.errors import describe
from fedlab.models.architecture import Architecture
from fedlab.randomness import Stream
from fedlab.stacking.dense import DenseNetwork
from fedlab.stacking.general import PlainNetwork, VmapNetwork
from fedlab.stacking.model import Model, Network

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def choose_network(architecture: Architecture) -> Network:
    if dense := DenseNetwork.recognise(architecture):
        return dense
    layers = list(architecture.module.modules())
    on_cpu = architecture.weights[architecture.trainable[0]].is_cpu
    if on_cpu and any(isinstance(layer, _CONVOLUTIONS) for layer in layers):
        return PlainNetwork(architecture, "stacked convolutions are no faster on a CPU")
    if architecture.draws_globally:
        return PlainNetwork(architecture, "it draws random numbers of its own")
    if obstacle := _obstacle_to_stacking(architecture):
        return PlainNetwork(architecture, obstacle)
    return VmapNetwork(architecture)


@torch.no_grad()
def _obstacle_to_stacking(architecture: Architecture) -> str | None:
    """Tries a padded stack of two clients against the module itself."""
    noise = Stream.of(0, clients=np.arange(2))
    like = architecture.weights[architecture.trainable[0]]
    x = noise.uniform((5, *architecture.input_shape), like)
    tolerance = torch.finfo(like.dtype).eps ** 0.5 / 10
    for training in (False, True):
        stacked = {name: torch.stack([w, w]) for name, w in architecture.weights.items()}
        single = {name: w[None].clone() for name, w in architecture.weights.items()}
        expected = Model(PlainNetwork(architecture, ""), single, noise[1:], training)(x[1:, :3])
        if any(not torch.equal(single[name][0], w) for name, w in architecture.weights.items()):
            return "it updates buffers as it runs, as BatchNorm does"
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about operators for which vmap loops
                logits = Model(VmapNetwork(architecture), stacked, noise, training)(x)
        except Exception as error:
            return f"vmap cannot run it: {describe(error)[:100]}"
        if (logits[1:, :3] - expected).abs().max() > tolerance * expected.abs().max():
            return "its output for a sample depends on the rest of the batch"
    return None
