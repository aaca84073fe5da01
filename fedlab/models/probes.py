"""Trial passes that reveal what a user's module computes, however its code is written."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy

import torch
from torch import Tensor, nn

from fedlab.core import global_rng
from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.models.outputs import OutputForm

_DRAWS = 8  # of random weights, under all of which a range of outputs must hold


@contextmanager
def _with_weights(module: nn.Module, weights: Tensors) -> Iterator[None]:
    """Lend the module copies of `weights`, inside its own tensors, which a closure may hold."""
    tensors = _tensors(module)
    own = {name: value.data for name, value in tensors.items()}
    try:
        for name, value in tensors.items():
            value.data = weights.get(name, own[name]).clone()
        yield
    finally:
        for name, value in tensors.items():
            value.data = own[name]


def _tensors(module: nn.Module) -> Tensors:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _outputs(
    module: nn.Module, weights: Tensors, x: Tensor, training: bool = False, seed: int = 0
) -> Tensor:
    """Return the outputs as [samples, width], or NaN if the module refuses such made-up values."""
    with _with_weights(module, weights), global_rng.seeded(seed), torch.no_grad():
        try:
            return module.train(training)(x.clone()).reshape(len(x), -1).to(x.dtype, copy=True)
        except Exception:
            return x.new_full((len(x), 1), torch.nan)


def _moved(module: nn.Module, draw: int = 0, shift: float = 0.0) -> Tensors:
    """Return weights near the initial ones, at which a layer of zeros hides nothing.

    Vectors, such as biases, move by a further `shift`. More on the matrices could overflow.
    """
    rng, weights = Stream.of(draw).child("probe"), {}
    for name, weight in module.named_parameters():
        if weight.requires_grad and weight.numel():
            size = float(weight.detach().square().mean().sqrt()) or 0.2
            scale = size / 2 + shift * (weight.ndim < 2 or weight.numel() < 100_000)
            weights[name] = (
                weight.detach() + scale * rng.child(name).normal(weight.shape, weight)[0]
            )
    return weights


def _differs(first: Tensor, second: Tensor) -> Tensor:
    """Return for each sample whether its outputs differ by more than rounding. NaN does not."""
    tolerance = torch.finfo(torch.float32).eps ** 0.5 * first.nan_to_num(0, 0, 0).abs().max()
    return ((first - second).abs() > tolerance).any(1)


def output_range(module: nn.Module, samples: Tensor, training: bool) -> tuple[float, float]:
    """Return the lowest and highest output under far-flung weights, or NaN if there is none.

    It stops at the first negative output, which logits soon give.
    """
    module, seen = deepcopy(module), samples.new_empty(0)
    for draw in range(_DRAWS + 1):
        weights = _moved(module, draw, shift=3.0) if draw else {}
        outputs = _outputs(module, weights, samples, training)
        seen = torch.cat([seen, outputs[outputs.isfinite()]])
        if (seen < 0).any():
            break
    return (float(seen.min()), float(seen.max())) if len(seen) else (torch.nan, torch.nan)


def returns_probabilities(module: nn.Module, samples: Tensor, training: bool) -> bool:
    """Return whether outputs lie in [0, 1] under any weights, as after a softmax or sigmoid."""
    low, high = output_range(module, samples, training)
    return 0 <= low < high <= 1 + 1e-4


def foreign_weights(result: Tensor, own: Iterable[Tensor]) -> bool:
    """Return whether `result` has a gradient in any tensor besides those that are its `own`."""
    known, seen, waiting = set(map(id, own)), set(), [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            if (leaf := getattr(node, "variable", None)) is not None and id(leaf) not in known:
                return True
            waiting += [each for each, _ in node.next_functions]
    return False


def uses_foreign_weights(module: nn.Module, samples: Tensor) -> bool:
    """Return whether the module computes with parameters that it has not registered."""
    module = deepcopy(module).eval()
    with global_rng.seeded(0):
        return foreign_weights(module(samples.clone()), module.parameters())


def looks_ahead(module: nn.Module, samples: Tensor, length: int, form: OutputForm) -> bool:
    """Return whether an output depends on later tokens, which are the first `length` inputs."""
    module, x = deepcopy(module), samples.flatten(1).round().clamp(max=1)
    x[:, length:] = 1  # such as an attention mask
    weights = _moved(module)

    def by_position(inputs: Tensor) -> Tensor:
        outputs = _outputs(module, weights, inputs.view_as(samples))
        if outputs.shape[1] != length * form.outputs:
            return outputs.expand(-1, length)[..., None]
        return form.logits(outputs, False).view(len(x), length, -1)

    for cut in {1, length // 2, length - 1} - {0}:
        changed = x.clone()
        changed[:, cut:length] = 1 - x[:, cut:length]
        if _differs(*(by_position(each)[:, :cut].flatten(1) for each in (x, changed))).any():
            return True
    return False


def copy_is_faithful(module: nn.Module, samples: Tensor) -> bool:
    """Return whether a copy computes with its own weights, and not with the original's."""
    copy, weights = deepcopy(module), _moved(module)
    ours = _outputs(copy, weights, samples)
    return not _differs(_outputs(module, weights, samples), ours).any()


def is_repeatable(module: nn.Module, samples: Tensor) -> bool:
    """Return whether evaluation gives the same outputs twice, under the same random seed."""
    module = deepcopy(module)
    weights = _moved(module)
    return not _differs(*(_outputs(module, weights, samples) for _ in range(2))).any()


def mixes_samples(module: nn.Module, samples: Tensor) -> bool:
    """Return whether a sample's output in evaluation depends on the rest of its batch.

    `samples` lie in [0, 1), or in [0, 2) for a module that cuts them to whole numbers.
    """
    module = deepcopy(module)
    return any(_mixes(module, weights, samples) for weights in ({}, _moved(module)))


def _mixes(module: nn.Module, weights: Tensors, samples: Tensor) -> bool:
    # Of another size and mean, which moves any statistic of the batch.
    others = samples.flip(0) / 2
    before = _outputs(module, weights, samples)
    for kept in range(len(samples)):
        batch = others.clone()
        batch[kept] = samples[kept]
        if _differs(before, _outputs(module, weights, batch))[kept]:
            return True
    # An output may also follow the sample's place, as under a positional encoding on the wrong
    # axis. So does noise, which is no fault.
    if _differs(before, _outputs(module, weights, samples, seed=1)).any():
        return False
    return bool(_differs(before, _outputs(module, weights, samples.roll(1, 0)).roll(-1, 0)).all())


def constant_parameters(module: nn.Module, samples: Tensor) -> list[str]:
    """Return the names of the parameters that neither train nor change as the module runs.

    A module may itself update a parameter that takes no gradient, such as a moving average.
    """
    idle = {name: w for name, w in module.named_parameters() if not w.requires_grad}
    if not idle:
        return []
    module = deepcopy(module)
    with _with_weights(module, _moved(module)), global_rng.seeded(0), torch.no_grad():
        for training in (True, True, False):
            with suppress(Exception):  # it may refuse such made-up values
                module.train(training)(samples.clone())
        after = dict(module.named_parameters())
        return [name for name, weight in idle.items() if torch.equal(weight, after[name])]
