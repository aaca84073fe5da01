"""How much each view has to do with a question."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from centralized.arguments import require
from centralized.keyvt.views import Array
from centralized.keyvt.vision import VisionModel
from centralized.language.loading import evaluating
from centralized.language.progress import shown
from fedlab.config.schema import Count
from fedlab.models.loading import model_from, processor_of, require_room
from fedlab.readers.image_files import opened
from fedlab.support.errors import InputError

_ASKING = "Question: {}\nDoes this image show what the question asks about? Answer Yes or No."


def asked_of(model: VisionModel, images: Sequence[Any], question: str, progress: bool) -> Array:
    """The model's own log-odds of Yes, with or without a leading space."""
    encode, found = model.processor.tokenizer.encode, []
    yes, no = (
        {encode(text, add_special_tokens=False)[0] for text in (word, f" {word}")}
        for word in ("Yes", "No")
    )
    for start in shown(range(0, len(images), model.batch_size), "Scoring views", progress):
        model.features(batch := images[start : start + model.batch_size])  # in one pass
        logits = model.next_logits([model.prompt([i], _ASKING.format(question)) for i in batch])
        found.append(logits[:, [*yes - no]].logsumexp(1) - logits[:, [*no - yes]].logsumexp(1))
    return torch.cat(found).double().numpy()


class ImageTextScorer:
    """A model with `logits_per_image`, such as CLIP or SigLIP: a name, a folder, or the model with
    its `processor`.
    """

    def __init__(
        self,
        source: Any,
        processor: Any = None,
        *,
        device: Any = "auto",
        dtype: Any = "auto",
        batch_size: int = 16,
    ) -> None:
        require(Count, batch_size=batch_size)
        self.model = model_from("AutoModel", source, device, dtype)
        self.processor = processor_of("AutoProcessor", source, processor)
        self.batch_size = batch_size
        try:
            self([np.zeros((32, 32, 3), np.uint8)], "a")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            name = type(self.model).__name__
            raise InputError(
                f"{name} does not score images against a text, as CLIP does."
            ) from error

    def __call__(self, images: Sequence[Any], question: str) -> Array:
        config, found = self.model.config, []
        options: dict[str, Any] = {"padding": False, "truncation": False}
        if "siglip" in config.model_type:  # it reads the last place of a full-length text
            most = config.get_text_config().max_position_embeddings
            options |= {"padding": "max_length", "max_length": most}
        for start in range(0, len(images), self.batch_size):
            batch = [opened(each) for each in images[start : start + self.batch_size]]
            inputs = self.processor(text=[question], images=batch, return_tensors="pt", **options)
            require_room(self.model, inputs["input_ids"].shape[1], "For the scorer, the question")
            with evaluating(self.model):
                output = self.model(**inputs.to(self.model.device, dtype=self.model.dtype))
            found.append(output.logits_per_image[:, 0].cpu())
        return torch.cat(found).double().numpy()
