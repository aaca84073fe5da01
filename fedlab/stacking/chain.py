"""A chain of dense layers and convolutions, in compiled kernels and batched matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fedlab.core.payload import Tensors
from fedlab.models.architecture import Architecture
from fedlab.models.dropout import dropout_mask
from fedlab.stacking import steps
from fedlab.stacking.kernels.passes import compiled_pass
from fedlab.stacking.kernels.program import Program
from fedlab.stacking.model import LinearCall, Model, Network, Outputs, Tape

_NARROW = 16  # outputs
_SPATIAL = (steps.Convolution, steps.Pool, steps.ChannelsFirst)
_LOG_SOFTMAX = steps.AcrossFeatures(F.log_softmax, (-1,))


class ChainNetwork(Network):
    """The kernels train the whole chain on the task's usual loss. Under any other, they run its
    convolutions, and the dense layers are products of torch's.
    """

    stacks = True

    def __init__(self, architecture: Architecture, chain: steps.Chain) -> None:
        super().__init__(architecture)
        self.width, self._steps = chain.width, chain.steps
        spatial = [i for i, step in enumerate(chain.steps) if isinstance(step, _SPATIAL)]
        self.is_dense = not spatial
        if self.is_dense:  # then nothing depends on a sample's shape
            self._steps = [step for step in chain.steps if not isinstance(step, steps.Reshape)]
        features = [i for i, step in enumerate(self._steps) if step == steps.Features()]
        self._front = min([spatial[-1] + 1, *features]) if spatial else 0  # a number of steps
        shaping = (*_SPATIAL, steps.Reshape)  # after the last of these come dense layers alone
        self._dense_from = max(
            (i + 1 for i, step in enumerate(self._steps) if isinstance(step, shaping)), default=0
        )
        self._fronts = self._programs(self._steps[: self._front] if spatial else [])
        # The cross-entropy takes a log-softmax itself.
        self._ends_in_logs = self._steps[-1] == _LOG_SOFTMAX
        form = architecture.form
        gives_logits = not (form.is_lone or form.is_transposed or any(architecture.probabilities))
        whole = self._steps[:-1] if self._ends_in_logs else self._steps
        self._wholes = self._programs(whole if gives_logits else [])
        kind = "dense layers" if self.is_dense else "convolutions"
        self.path = f"batched ({kind}{', compiled' * bool(self._wholes[1] or self._fronts[1])})"

    def _programs(self, chain: Sequence[steps.Step]) -> list[Program | None]:
        """Return one for evaluation and one for training."""
        undropped = [step for step in chain if not isinstance(step, steps.Dropout)]
        first = Program.of(undropped, self.architecture) if chain else None
        has_dropout = first and len(undropped) < len(chain)
        return [first, Program.of(chain, self.architecture) if has_dropout else first]

    @classmethod
    def recognise(cls, architecture: Architecture) -> ChainNetwork | None:
        if (chain := steps.read_chain(architecture)) is None:
            return None
        network = cls(architecture, chain)
        has_convolutions = any(isinstance(step, steps.Convolution) for step in chain.steps)
        return None if has_convolutions and not network._fronts[1] else network

    def program(self, training: bool, loss: str) -> Program | None:
        return None if self._ends_in_logs and loss != "cross_entropy" else self._wholes[training]

    @property
    def is_affine(self) -> bool:
        """Whether it is a single Linear layer, and trains its weight and its bias in that order."""
        first, *rest = (step for step in self._steps if step != steps.Features())
        names = (first.weight, first.bias) if isinstance(first, steps.Linear) else ()
        as_it_is = self.architecture.scaling is None and not self.architecture.form.is_lone
        return as_it_is and not rest and names == self.architecture.trainable

    @property
    def first_layer(self) -> steps.Linear | None:
        """The dense layer that reads the inputs, if it has a bias."""
        first = next(step for step in self._steps if step != steps.Features())
        return first if self.is_dense and isinstance(first, steps.Linear) and first.bias else None

    def forward(self, model: Model, x: Tensor) -> Outputs:
        hidden, features = self._up_to(len(self._steps), model, x)
        outputs = hidden.reshape(*hidden.shape[:2], -1)
        return Outputs(self.architecture.logits(outputs, model.training), features, outputs)

    def _up_to(self, end: int, model: Model, x: Tensor) -> tuple[Tensor, Any]:
        hidden, done = self.architecture.normalised(x), 0
        if self.is_dense:
            hidden = hidden.flatten(2)
        elif program := self._fronts[model.training]:
            untaped, done = replace(model, tape=None), self._front
            by_torch = partial(self._run, untaped, range(done))
            hidden = compiled_pass(
                program, model.all_weights, hidden, model.noise, lambda *both: by_torch(*both)[0]
            )
        return self._run(model, range(done, end), model.all_weights, hidden)

    def _run(
        self, model: Model, places: range, weights: Tensors, hidden: Tensor
    ) -> tuple[Tensor, Any]:
        """Take these steps by torch's operators. Also return the features, if they are passed."""
        features, awaits_head = None, False
        dropouts = sum(isinstance(step, steps.Dropout) for step in self._steps[: places.start])
        for step in self._steps[places.start : places.stop]:
            match step:
                case steps.Linear():
                    features, awaits_head = hidden if awaits_head else features, False
                    hidden = _taped_linear(weights, model.tape, step, hidden)
                case steps.Pool():
                    hidden = step(hidden.flatten(0, 1)).unflatten(0, hidden.shape[:2])
                case steps.Call():
                    hidden = step(hidden)
                case steps.Features():
                    features, awaits_head = hidden, model.activated
                case steps.Dropout(p) if model.training:
                    mask = dropout_mask(model.noise, dropouts, hidden.shape[1:], p, hidden)
                    hidden, dropouts = hidden * mask, dropouts + 1
                case steps.Convolution():
                    hidden = _convolved(weights, step, hidden)
                case steps.Reshape(shape):
                    hidden = hidden.reshape(*hidden.shape[:2], *shape)
                case steps.ChannelsFirst():
                    hidden = hidden.movedim(-1, 2)
        return hidden, features

    def forward_variants(self, model: Model, variants: Tensors, x: Tensor) -> Tensor:
        first = self._dense_from
        later = [step for step in self._steps[first:] if isinstance(step, steps.Linear)]
        if not variants.keys() <= {name for step in later for name in (step.weight, step.bias)}:
            return super().forward_variants(model, variants, x)
        weights = {name: value[:, None] for name, value in model.all_weights.items()} | variants
        # The convolutions run once. From here on it is [clients, variants, width, samples].
        hidden = self._up_to(first, model, x)[0].flatten(2).mT[:, None]
        dropouts = sum(isinstance(step, steps.Dropout) for step in self._steps[:first])
        for step in self._steps[first:]:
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


def _convolved(weights: Tensors, step: steps.Convolution, x: Tensor) -> Tensor:
    biases = weights[step.bias] if step.bias else [None] * len(x)
    clients = zip(F.pad(x, step.margins), weights[step.weight], biases)
    return torch.stack([F.conv2d(*own, step.stride, 0, step.dilation) for own in clients])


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
