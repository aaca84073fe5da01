"""Gradient accumulation: a batch's gradient as the weighted sum over a few smaller passes."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from fedlab.core import cores
from fedlab.stacking.model import Model
from fedlab.support.cancellation import stop_if_cancelled
from fedlab.training.cohort import Batch
from fedlab.training.gradients import Gradient, Gradients, Loss, gradients_of

WeightOf = Callable[[Batch], Tensor]  # what a batch's loss is divided by, such as its tokens


def accumulated_gradients(
    loss: Loss, weight_of: WeightOf, model: Model, batch: Batch
) -> tuple[Tensor, Gradients]:
    """Idle cores each take a pass. Passes are added in order, so the cores change no bit."""
    backbone = model.network.architecture.backbone
    assert backbone is not None
    parts = [_part(batch, rows) for rows in backbone.passes(batch.x[0])]
    if len(parts) == 1 or not (whole := float(weight_of(batch))):
        return gradients_of(loss, model, batch)
    total, sums, width = batch.shares.new_zeros(1), Gradients(), cores.at_hand()
    for first in range(0, len(parts), width):
        stop_if_cancelled()
        wave = parts[first : first + width]
        found = cores.each(lambda part: gradients_of(loss, model, part), wave)
        for part, (losses, gradients) in zip(wave, found):
            total += (share := float(weight_of(part)) / whole) * losses
            for name, gradient in gradients.items():
                if name not in sums:
                    sums[name] = Gradient(
                        [model.weights[name].new_zeros(model.weights[name].shape)]
                    )
                gradient.add_to(sums[name].tensors[0], share)
    return total, sums


def _part(batch: Batch, rows: list[int]) -> Batch:
    shares, counts = batch.shares[:, rows], batch.counts.new_full((1,), len(rows))
    x, y = batch.x[:, rows], batch.y[:, rows]
    return replace(batch, x=x, y=y, shares=shares / shares.sum(), counts=counts, sizes=None)
