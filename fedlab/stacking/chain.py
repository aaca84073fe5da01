"""A chain of dense layers and small convolutions, as batched matrix products."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.core.payload import Tensors
from fedlab.models.architecture import Architecture
from fedlab.models.dropout import dropout_mask
from fedlab.stacking import steps
from fedlab.stacking.convolution import convolve, pool
from fedlab.stacking.model import Backward, LinearCall, Model, Network, Outputs, Tape

_NARROW = 16  # outputs


class ChainNetwork(Network):
    stacks = True

    def __init__(self, architecture: Architecture, chain: steps.Chain) -> None:
        super().__init__(architecture)
        self.width, self._steps = chain.width, chain.steps
        kinds = {type(step) for step in chain.steps}
        self._is_dense = not kinds & {steps.Convolution, steps.Pool, steps.ChannelsFirst}
        self.path = f"batched ({'dense layers' if self._is_dense else 'small convolutions'})"
        if self._is_dense:  # then nothing depends on a sample's shape
            self._steps = [step for step in chain.steps if not isinstance(step, steps.Reshape)]
        calls = [step for step in self._steps if isinstance(step, steps.Call)]
        gives_logits = not (architecture.form.is_lone or architecture.form.is_transposed)
        self._has_own_backward = (
            self._is_dense and gives_logits and all(c == steps.RELU for c in calls)
        )

    @classmethod
    def recognise(cls, architecture: Architecture) -> ChainNetwork | None:
        chain = steps.read_chain(architecture)
        return cls(architecture, chain) if chain else None

    @property
    def is_affine(self) -> bool:
        """Whether it is a single Linear layer, and trains its weight and its bias in that order."""
        first, *rest = (step for step in self._steps if step != steps.Features())
        names = (first.weight, first.bias) if isinstance(first, steps.Linear) else ()
        as_it_is = self.architecture.scaling is None and not self.architecture.form.is_lone
        return as_it_is and not rest and names == self.architecture.trainable

    def forward(self, model: Model, x: Tensor) -> Outputs:
        x = self.architecture.normalised(x)
        hidden, features, dropouts = x.flatten(2) if self._is_dense else x, None, 0
        weights, awaits_head = model.all_weights, False
        for step in self._steps:
            match step:
                case steps.Linear():
                    features, awaits_head = hidden if awaits_head else features, False
                    hidden = _taped_linear(weights, model.tape, step, hidden)
                case steps.Pool():
                    hidden = pool(hidden, step)
                case steps.Call():
                    hidden = step(hidden)
                case steps.Features():
                    features, awaits_head = hidden, model.activated
                case steps.Dropout(p) if model.training:
                    mask = dropout_mask(model.noise, dropouts, hidden.shape[1:], p, hidden)
                    hidden, dropouts = hidden * mask, dropouts + 1
                case steps.Convolution(weight, margins):
                    hidden = convolve(hidden, weights[weight], margins)
                case steps.ChannelBias(bias):
                    hidden = hidden + weights[bias][:, None, :, None, None]
                case steps.Reshape(shape):
                    hidden = hidden.reshape(*hidden.shape[:2], *shape)
                case steps.ChannelsFirst():
                    hidden = hidden.movedim(-1, 2)
        outputs = hidden.reshape(*hidden.shape[:2], -1)
        return Outputs(self.architecture.logits(outputs, model.training), features, outputs)

    def forward_by_hand(self, model: Model, x: Tensor) -> tuple[Tensor, Backward] | None:
        if not self._has_own_backward:
            return None
        weights, hidden, dropouts = model.all_weights, self.architecture.normalised(x).flatten(2), 0
        passed: list[tuple[steps.Step, Tensor]] = []  # from the first trained layer on
        for step in self._steps:
            if isinstance(step, steps.Linear):
                kept, hidden = hidden, _linear(weights, step, hidden)
            elif isinstance(step, steps.Call):
                kept = hidden = hidden.relu_() if passed else hidden.relu()  # never the batch
            elif isinstance(step, steps.Dropout) and model.training:
                kept = dropout_mask(model.noise, dropouts, hidden.shape[1:], step.p, hidden)
                hidden, dropouts = hidden * kept, dropouts + 1
            else:
                continue
            if passed or (isinstance(step, steps.Linear) and step.trained):
                passed.append((step, kept))

        def backward(gradient: Tensor) -> list[tuple[LinearCall, Tensor]]:
            found = []
            for place, (step, kept) in reversed(list(enumerate(passed))):
                if isinstance(step, steps.Linear):
                    if step.trained:
                        found.append((LinearCall(step.weight, step.bias, kept), gradient))
                    if place:
                        weight = weights[step.weight]
                        gradient = (
                            gradient.bmm(weight) if weight.stride(0) else gradient @ weight[0]
                        )
                elif isinstance(step, steps.Dropout):
                    gradient = gradient * kept
                else:
                    gradient = torch.ops.aten.threshold_backward.default(gradient, kept, 0)
            return found

        return hidden, backward

    def forward_variants(self, model: Model, variants: Tensors, x: Tensor) -> Tensor:
        if not self._is_dense:
            return super().forward_variants(model, variants, x)
        weights = {name: value[:, None] for name, value in model.all_weights.items()} | variants
        x = self.architecture.normalised(x)
        hidden, dropouts = x.flatten(2).mT[:, None], 0  # [clients, variants, width, samples]
        for step in self._steps:
            if isinstance(step, steps.Linear):
                weight = weights[step.weight]
                if hidden.shape[1] == 1:  # one input for all variants: a single tall product
                    hidden = (weight.flatten(1, 2) @ hidden[:, 0]).unflatten(1, weight.shape[1:3])
                else:
                    hidden = weight @ hidden
                if step.bias:
                    hidden = hidden + weights[step.bias][..., None]
            elif isinstance(step, steps.Call):
                hidden = step(hidden.mT).mT
            elif isinstance(step, steps.Dropout) and model.training:
                mask = dropout_mask(model.noise, dropouts, hidden.mT.shape[2:], step.p, hidden)
                hidden, dropouts = hidden * mask.mT[:, None], dropouts + 1
        return self.architecture.logits(hidden.mT, model.training)


def _linear(weights: Tensors, step: steps.Linear, x: Tensor) -> Tensor:
    weight, bias = weights[step.weight], weights[step.bias] if step.bias else None
    if weight.stride(0) == 0 and (bias is None or bias.stride(0) == 0):  # one model for all
        return F.linear(x, weight[0], None if bias is None else bias[0])
    if bias is None:
        return torch.bmm(x, weight.mT)
    if weight.shape[1] <= _NARROW:  # with the samples innermost, as the softmax wants them too
        return torch.baddbmm(bias.unsqueeze(2), weight, x.mT).mT
    return torch.baddbmm(bias.unsqueeze(1), x, weight.mT)


def _taped_linear(weights: Tensors, tape: Tape | None, step: steps.Linear, x: Tensor) -> Tensor:
    if tape is None:
        return _linear(weights, step, x)
    detached = {name: weights[name].detach() for name in (step.weight, step.bias) if name}
    output = _linear(detached, step, x)
    if step.trained:
        tape.record(LinearCall(step.weight, step.bias, x.detach()), output)
    return output
