"""Picks how an architecture runs, from its structure alone and never from a timing."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fedlab.core.randomness import Stream
from fedlab.models.architecture import Architecture
from fedlab.stacking.chain import ChainNetwork
from fedlab.stacking.general import PlainNetwork, VmapNetwork
from fedlab.stacking.model import Model, Network
from fedlab.stacking.small_maps import SmallMapNetwork
from fedlab.support.errors import describe

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_HOOKS = "it has hooks in its backward pass"  # which a trial may not set off
_REAL = 3  # samples in the trial batch, besides its padding


def choose_network(architecture: Architecture, *, backpropagates: bool = True) -> Network:
    """Return the fastest network that equals the module, also in gradients if `backpropagates`."""
    if architecture.takes_tokens:
        return PlainNetwork(architecture, "it is a language model")
    if architecture.runs_alone:
        return PlainNetwork(architecture, architecture.runs_alone)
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
    for training in (False, True):
        if obstacle := _obstacle_to_stacking(architecture, training, backpropagates):
            return PlainNetwork(architecture, obstacle)
    if architecture.min_batch > 1:  # which a padded batch would hide
        return PlainNetwork(architecture, "it cannot train on a batch of one")
    return VmapNetwork(architecture)


class _Watch(TorchFunctionMode):
    """Finds what vmap gets wrong and a trial may not reveal: a hook that `forward` puts on a
    tensor, and those options of an embedding that would hold for the first client only.
    """

    embedding = hook = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.hook |= func is Tensor.register_hook
        if func in (F.embedding, F.embedding_bag):
            limits = (kwargs.get(name) for name in ("padding_idx", "max_norm"))
            self.embedding |= any(v is not None for v in limits) or bool(
                kwargs.get("scale_grad_by_freq")
            )
        return func(*args, **(kwargs or {}))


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

    def alone(self, network: Network) -> tuple[list[Tensor], bool]:
        return self.results(network, slice(1, 2), self.x[1:, :_REAL])

    def results(self, network: Network, clients: slice, x: Tensor) -> tuple[list[Tensor], bool]:
        """The last client's logits and gradients, and whether its weights were left alone."""
        own = {name: w[clients].clone() for name, w in self._weights.items()}
        leaves = [own[n].requires_grad_(self._gradients) for n in self._architecture.trainable]
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = [Model(network, own, self._noise[clients], self._training)(x)[:, :_REAL]]
            if self._gradients:
                found += torch.autograd.grad(
                    found[0].square().sum(), leaves, materialize_grads=True
                )
        unchanged = all(torch.equal(own[name], w[clients]) for name, w in self._weights.items())
        return [value[-1].detach() for value in found], unchanged


def _agreement(found: list[Tensor], expected: list[Tensor]) -> list[bool]:
    tolerance = torch.finfo(expected[0].dtype).eps ** 0.5
    return [
        bool((ours - theirs).abs().max() <= tolerance * (theirs.abs().max() + 1e-2))
        for ours, theirs in zip(found, expected)
    ]


def _obstacle_to_stacking(
    architecture: Architecture, training: bool, gradients: bool
) -> str | None:
    """Tries the second client of a padded stack against the module itself."""
    trial = _Trial(architecture, training, gradients)
    try:
        with _Watch() as watch:
            expected, unchanged = trial.alone(PlainNetwork(architecture, ""))
        if watch.hook:
            return _HOOKS
        if watch.embedding:
            return "its embedding has a padding index, a norm limit or frequency scaling"
        if not unchanged:
            return "it updates buffers or weights as it runs, as BatchNorm does"
        stacked, _ = trial.results(VmapNetwork(architecture), slice(2), trial.x)
    except Exception as error:
        return f"vmap cannot run it: {describe(error)[:100]}"
    agree = _agreement(stacked, expected)
    if not agree[0]:
        return "its output for a sample depends on the rest of the batch"
    return None if all(agree) else "its gradients differ under vmap"
