"""A class for each pixel, voxel or step of a sample, or several labels that may overlap."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.readers.layout import SampleLayout
from fedlab.scoring.examples import Examples
from fedlab.scoring.likelihood import Likelihood
from fedlab.scoring.measure import Measure
from fedlab.scoring.overlap import Overlap
from fedlab.support.errors import InputError
from fedlab.support.images import channels_last
from fedlab.tasks.labels import LabelTask
from fedlab.tasks.posing import Targets

_WHITE, _MOST_CHANNELS = 255, 4


class Segmentation(LabelTask):
    usual_scores, further_scores = ("dice", "loss"), ("iou",)

    @classmethod
    def recognises(cls, targets: Targets) -> bool:
        facts = targets.facts
        is_mask = sum(side > 1 for side in targets.shape) > 1 and not facts.repeats_input
        return is_mask and (targets.are_integers or facts.is_binary)

    @classmethod
    def posed(cls, targets: Targets) -> SampleLayout:
        shape, inputs = targets.shape, targets.input_shape
        targets.require(targets.size > 1, "segmentation", "masks")
        has_channels = len(shape) == len(inputs) > 2 and shape[1:] == inputs[1:] and shape[0] > 1
        if has_channels and targets.facts.is_one_hot:
            return targets.posed(kind="classes", outputs=shape[0], positions=shape[1:])
        # A deep target of the input's own shape is the one mask of a volume.
        is_volume = shape == inputs and shape[0] > _MOST_CHANNELS
        if has_channels and targets.facts.is_binary and not is_volume:
            return targets.posed(kind="labels", outputs=shape[0], positions=shape[1:])
        has_channels_last = channels_last(shape) and shape[-1] > 1 and targets.facts.is_binary
        targets.require(not has_channels_last, "segmentation", "masks with any channels first")
        if targets.facts.high.value == _WHITE and not (
            targets.keys.classes or targets.named_classes
        ):
            raise InputError(
                f"{targets.facts.high.place}: its mask holds {_WHITE}. If that marks pixels to "
                f"skip, set data.ignore_label={_WHITE}. Otherwise number the classes from 0."
            )
        return targets.as_classes("segmentation", positions=tuple(s for s in shape if s > 1))

    def arranged(self, logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = logits.unflatten(-1, (self.layout.outputs, -1)).mT
        if not self.are_rivals:
            y = self.marking_unknown(y.reshape(logits.mT.shape).mT)
            return logits, y, y.new_ones(y.shape[:3], dtype=torch.bool)
        if self.layout.target.size == self.layout.width:  # one-hot
            y = y.reshape(logits.mT.shape).to(logits).argmax(2)
        counted = (y := y.flatten(2).long()) != self.layout.ignored
        return logits, y * counted, counted

    def offered(self, scores: list[str]) -> list[Measure]:
        overlaps = [name for name in scores if name != "loss"]
        # Class 0 is the background.
        return [
            Overlap(self.output_names, self.are_rivals, overlaps, self.are_rivals),
            Likelihood(),
        ]

    def pictured(self, may_show_samples: bool) -> list[Measure]:
        sides, inputs = self.layout.positions, self.layout.inputs
        if not may_show_samples or len(sides) != 2 or len(inputs) > 1:
            return []
        return [Examples(sides, self.layout.outputs + (not self.are_rivals))]

    def baseline_in_words(self, *, personal: bool) -> str:
        return "marking every pixel with the largest class besides the background"

    def decode(self, outputs: Tensor) -> tuple[NDArray[Any], None]:
        logits = outputs.unflatten(1, (self.layout.outputs, *self.layout.positions))
        masks = logits.argmax(1) if self.are_rivals else logits > 0
        return masks.numpy().astype(np.min_scalar_type(self.layout.outputs)), None
