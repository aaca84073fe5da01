"""Picks how an architecture runs, from its structure alone and never from a timing."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.models.architecture import Architecture
from fedlab.stacking.batch_norm import BatchNormNetwork
from fedlab.stacking.chain import ChainNetwork
from fedlab.stacking.general import PlainNetwork, VmapNetwork
from fedlab.stacking.model import Model, Network
from fedlab.stacking.small_maps import SmallMapNetwork
from fedlab.support.errors import describe

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_HOOKS = "it has hooks in its backward pass"  # which a trial may not set off
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_REAL = 3  # samples in the trial batch, besides its padding


def choose_network(architecture: Architecture, *, backpropagates: bool = True) -> Network:
    """Return the fastest network that equals the module, also in gradients if `backpropagates`."""
    if architecture.runs_alone or architecture.takes_tokens:
        return PlainNetwork(architecture, architecture.runs_alone or "it is a language model")
    if chain := ChainNetwork.recognise(architecture):
        return chain
    layers = list(architecture.module.modules())
    on_cpu = architecture.weights[architecture.trainable[0]].is_cpu
    if on_cpu and any(isinstance(layer, _CONVOLUTIONS) for layer in layers):
        return SmallMapNetwork(architecture)
    if any(isinstance(layer, nn.MultiheadAttention) for layer in layers):
        return PlainNetwork(architecture, "vmap cannot differentiate fused attention")
    if any(isinstance(layer, nn.RNNBase) for layer in layers):
        return PlainNetwork(architecture, "vmap cannot run recurrent layers")
    if any(layer._backward_hooks or layer._backward_pre_hooks for layer in layers):
        return PlainNetwork(architecture, _HOOKS)
    if architecture.draws_globally:
        return PlainNetwork(architecture, "it draws random numbers of its own")
    has_statistics = not on_cpu and any(isinstance(layer, _BatchNorm) for layer in layers)
    network = BatchNormNetwork(architecture) if has_statistics else VmapNetwork(architecture)
    for training in (False, True):
        if obstacle := _obstacle_to_stacking(network, training, backpropagates):
            return PlainNetwork(architecture, obstacle)
    if architecture.min_batch > 1 and not has_statistics:  # which a padded batch would hide
        return PlainNetwork(architecture, "it cannot train on a batch of one")
    return network


class _Watch(TorchFunctionMode):
    """Finds what vmap gets wrong and a trial may not reveal: a hook that `forward` puts on a
    tensor, and those options of an embedding that would hold for the first client only.
    It also counts the numbers that convolutions return.
    """

    embedding = hook = False
    convolved = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.hook |= func is Tensor.register_hook
        if func in (F.embedding, F.embedding_bag):
            limits = (kwargs.get(name) for name in ("padding_idx", "max_norm"))
            self.embedding |= any(v is not None for v in limits) or bool(
                kwargs.get("scale_grad_by_freq")
            )
        result = func(*args, **(kwargs or {}))
        self.convolved += result.numel() if func in (F.conv1d, F.conv2d, F.conv3d) else 0
        return result


class _Trial:
    """Two clients' random weights and samples, on which a network meets the module itself."""

    def __init__(self, architecture: Architecture, training: bool, gradients: bool) -> None:
        self._architecture, self._training, self._gradients = architecture, training, gradients
        self._noise = noise = Stream.of(0, clients=np.arange(2))
        like = architecture.weights[architecture.trainable[0]]
        self.x = noise.uniform((_REAL + 2, *architecture.input_shape), like)
        self.x[:, _REAL], self.x[:, _REAL + 1] = 0.0, 0.9999  # padding that shifts any statistic
        # Away from the initial weights, where a layer of zeros could hide a difference.
        self._weights = {
            name: w + 0.3 * noise.child(name).normal(w.shape, w)
            if name in architecture.trainable
            else torch.stack([w, w])
            for name, w in architecture.weights.items()
        }

    def alone(self, network: Network, samples: int = _REAL) -> tuple[list[Tensor], Tensors]:
        return self.results(network, slice(1, 2), self.x[1:, :samples])

    def results(self, network: Network, clients: slice, x: Tensor) -> tuple[list[Tensor], Tensors]:
        """The last client's logits and gradients, and the weights that its pass changed."""
        own = {name: w[clients].clone() for name, w in self._weights.items()}
        leaves = [own[n].requires_grad_(self._gradients) for n in self._architecture.trainable]
        counts = np.array([self.x.shape[1], _REAL])[clients]
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = Model(network, own, self._noise[clients], self._training, counts=counts)
            found = [model(x)[:, :_REAL]]
            if self._gradients:
                found += torch.autograd.grad(
                    found[0].square().sum(), leaves, materialize_grads=True
                )
        changed = (name for name, w in self._weights.items() if not own[name].equal(w[clients]))
        return [value[-1].detach() for value in found], {name: own[name][-1] for name in changed}


def _agreement(found: list[Tensor], expected: list[Tensor], like: Tensor) -> list[bool]:
    tolerance = torch.finfo(like.dtype).eps ** 0.5
    return [
        bool((ours - theirs).abs().max() <= tolerance * (theirs.abs().max() + 1e-2))
        for ours, theirs in zip(found, expected)
    ]


def _obstacle_to_stacking(network: VmapNetwork, training: bool, gradients: bool) -> str | None:
    """Try the second client of a padded stack against the module itself, and size the network."""
    architecture = network.architecture
    trial, may_update = (
        _Trial(architecture, training, gradients),
        isinstance(network, BatchNormNetwork),
    )
    try:
        with _Watch() as watch:
            expected, changed = trial.alone(PlainNetwork(architecture, ""))
        if watch.hook:
            return _HOOKS
        if watch.embedding:
            return "its embedding has a padding index, a norm limit or frequency scaling"
        if not all(training and may_update and name.endswith(_STATISTICS) for name in changed):
            return "it updates buffers or weights as it runs, as BatchNorm does"
        stacked, updated = trial.results(network, slice(2), trial.x)
        first = single = expected[0][:1]
        if architecture.min_batch == 1 and not may_update:
            single = trial.alone(PlainNetwork(architecture, ""), 1)[0][0]
    except Exception as error:
        return f"vmap cannot run it: {describe(error)[:100]}"
    if watch.convolved:  # a step keeps each map, its normalised form and its activation
        network.width = math.prod(architecture.input_shape) + 3 * watch.convolved // _REAL
    agree = _agreement(stacked, expected, expected[0])
    if not (agree[0] and all(_agreement([single], [first], first))):
        return "its output for a sample depends on the rest of the batch"
    if updated.keys() != changed.keys() or not all(
        _agreement([*updated.values()], [*changed.values()], expected[0])
    ):
        return "its statistics differ under vmap"
    return None if all(agree) else "its gradients differ under vmap"
