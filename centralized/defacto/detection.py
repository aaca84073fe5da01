"""Candidate boxes, from any object detector that transformers loads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from centralized.arguments import require
from centralized.defacto.boxes import Box, area, iou
from centralized.defacto.timm_names import DETECTION, without_timm
from centralized.language.loading import evaluating
from fedlab.config.schema import Inside
from fedlab.models.loading import model_from, processor_of
from fedlab.readers.image_files import opened

DETECTOR = "facebook/detr-resnet-50"
_SAME_OBJECT = 0.7  # the IoU above which two boxes with one label are one


@dataclass(frozen=True)
class Detection:
    label: str
    box: Box
    score: float = 1.0


class ObjectDetector:
    """`source` is a name, a folder or a model. It is loaded when the first image comes."""

    def __init__(
        self,
        source: Any = DETECTOR,
        processor: Any = None,
        *,
        threshold: float = 0.7,
        device: Any = "auto",
    ) -> None:
        require(Inside, threshold=threshold)
        self.threshold = threshold
        self._source, self._processor, self._device = source, processor, device

    @property
    def labels(self) -> list[str]:
        """All that it can find."""
        return [name for name in self._loaded[0].config.id2label.values() if name != "N/A"]

    def __call__(self, image: Any) -> list[Detection]:
        """In falling score, with boxes in pixels of the upright image."""
        (model, processor), image = self._loaded, opened(image)
        inputs = processor(images=image, return_tensors="pt").to(model.device, model.dtype)
        with evaluating(model):
            (raw,) = processor.post_process_object_detection(
                model(**inputs), threshold=self.threshold, target_sizes=[image.size[::-1]]
            )
        found: list[Detection] = []
        for index in raw["scores"].argsort(descending=True, stable=True):
            label = model.config.id2label[int(raw["labels"][index])]
            x1, y1, x2, y2 = (
                round(min(max(value, 0.0), limit), 1)
                for value, limit in zip(raw["boxes"][index].tolist(), image.size * 2)
            )
            box = x1, y1, x2, y2
            is_new = all(d.label != label or iou(d.box, box) <= _SAME_OBJECT for d in found)
            if is_new and area(box) >= 1:
                found.append(Detection(label, box, float(raw["scores"][index])))
        return found

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        source, device = self._source, self._device
        model = without_timm(source, device) or model_from(DETECTION, source, device, "auto")
        return model, processor_of("AutoImageProcessor", source, self._processor)
