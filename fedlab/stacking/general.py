"""Any module: run as it is for one client, or under vmap for many."""

import threading
import warnings
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from fedlab.core import global_rng
from fedlab.core.payload import Tensors
from fedlab.models.architecture import Architecture
from fedlab.models.dropout import StreamedDropout
from fedlab.stacking.model import Model, Network, Outputs

# For an operator without a batching rule vmap loops, which is right, only slower.
warnings.filterwarnings("ignore", "There is a performance drop because we have not yet implemented")


class _ModuleNetwork(Network):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self._thread = threading.local()  # functional_call swaps a module's weights while it runs

    def _module(self) -> tuple[nn.Module, list[Tensor], list[Tensor]]:
        if not hasattr(self._thread, "module"):
            self._prepare(module := self.architecture.copy_module())
            features, head_inputs = list[Tensor](), list[Tensor]()
            if tap := self.architecture.features:
                tap.listen(module, features.append, head_inputs.append)
            self._thread.module, self._thread.whole = (module, features, head_inputs), (whole := [])
            if self.architecture.has_more_outputs and not self.stacks:
                module.register_forward_hook(lambda *call: whole.append(call[2]), prepend=True)
        return self._thread.module

    def _prepare(self, module: nn.Module) -> None:
        """May change a thread's own copy of the module."""

    def _run(
        self, model: Model, weights: Tensors, x: Tensor, client: int | Tensor
    ) -> tuple[Tensor, Tensor]:
        """One client's outputs and features; if it has no features, the outputs stand in."""
        module, features, head_inputs = self._module()
        if module.training != model.training:
            module.train(model.training)
        with ExitStack() as contexts:
            contexts.callback(features.clear)
            contexts.callback(head_inputs.clear)
            if self.architecture.draws_globally:
                contexts.enter_context(global_rng.seeded(model.noise.child("global").seed()))
            if self.architecture.has_dropout:
                contexts.enter_context(StreamedDropout(model.noise, client))
            # A copy, because the module may change its input.
            outputs = functional_call(module, weights, self.architecture.normalised(x).clone())
            heard = (head_inputs if model.activated else features) or [outputs]
            # Reshaped, because a module that ends in squeeze() loses the axis of a lone sample.
            return outputs.reshape(len(x), -1), heard[-1].reshape(len(x), -1)


class PlainNetwork(_ModuleNetwork):
    stacks = False

    def __init__(self, architecture: Architecture, reason: str) -> None:
        super().__init__(architecture)
        self.path = f"one client at a time ({reason})"

    def call(self, model: Model, x: Tensor, **options: Any) -> Tensor:
        """Return the module's own result for one client's `x` [1, samples, ...]."""
        weights = {name: value[0] for name, value in model.weights.items()}
        return functional_call(self._module()[0], weights, x[0], options)

    def forward(self, model: Model, x: Tensor) -> Outputs:
        # A module may edit its own weights and buffers. That lasts in training, and only then.
        as_they_are = model.training or self.architecture.backbone
        weights = {
            name: value.squeeze(0) if as_they_are else value.squeeze(0).clone()
            for name, value in model.weights.items()
        }
        outputs, features = self._run(model, weights, x[0], 0)
        whole = self._thread.whole.pop() if self._thread.whole else None
        if model.training:
            for name, value in model.weights.items():
                if weights[name].data_ptr() != value.data_ptr():  # assigned anew, not in place
                    value.data.copy_(weights[name].detach())
        logits = self.architecture.logits(outputs[None], model.training)
        return Outputs(logits, features[None], outputs[None], whole)


class VmapNetwork(_ModuleNetwork):
    stacks = True
    path = "batched (vmap)"

    def forward(self, model: Model, x: Tensor) -> Outputs:
        def run(weights: Tensors, x: Tensor, client: Tensor) -> tuple[Tensor, Tensor]:
            return self._run(model, weights, x, client)

        outputs, features = vmap(run)(model.weights, x, torch.arange(len(x), device=x.device))
        return Outputs(self.architecture.logits(outputs, model.training), features, outputs)

    def forward_variants(self, model: Model, variants: Tensors, x: Tensor) -> Tensor:
        def run(weights: Tensors, variants: Tensors, x: Tensor, client: Tensor) -> Tensor:
            return vmap(lambda variant: self._run(model, weights | variant, x, client)[0])(variants)

        outputs = vmap(run)(model.weights, variants, x, torch.arange(len(x), device=x.device))
        return self.architecture.logits(outputs, model.training)
