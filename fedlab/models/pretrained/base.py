"""Loads the base model after a check that it fits, with a new head if needed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from fedlab.core.memory import require_memory
from fedlab.models.hub import from_hub, import_transformers
from fedlab.models.loading import load_partly, refuse_missing
from fedlab.support import units
from fedlab.support.errors import InputError

_TRAINED_COPIES = 6  # the template, the server's, a client's, its gradient and Adam's two moments


def require_room_for(
    loader: str, source: str, dtype: torch.dtype, device: str, is_frozen: bool
) -> None:
    """Count the weights from the model's config, before any of them is downloaded."""
    config = from_hub("AutoConfig", source)
    try:
        with torch.device("meta"), _quietly():
            model = getattr(import_transformers(), loader).from_config(config)
    except ValueError:
        model = None
    if model is None or config.is_encoder_decoder:
        kind = loader.removeprefix("AutoModelFor")
        raise InputError(
            f"{source} is a model of the type {config.model_type}, and this data needs an encoder "
            f"or a decoder for {kind}."
        )
    weights = sum(each.numel() for each in model.parameters())
    needed = weights * dtype.itemsize * (1 if is_frozen else _TRAINED_COPIES)
    what = (
        f"{'The' if is_frozen else 'Full fine-tuning of the'} model {source} of {weights:,} weights"
    )
    if device == "cpu":
        require_memory(needed, what)
    elif needed > (limit := torch.cuda.get_device_properties(device).total_memory):
        raise InputError(
            f"{what} needs at least {units.size(needed)}, and the GPU has {units.size(limit)}."
        )


def load_classifier(
    loader: str, source: str, outputs: int, device: str, dtype: torch.dtype
) -> tuple[Any, list[str]]:
    """Return the model, and the parts that train whole: the head, and any new pooler."""
    with _quietly():  # or it warns that the head is new
        model, missing = load_partly(
            loader, source, device, dtype, num_labels=outputs, ignore_mismatched_sizes=True
        )
    parts = [(name, part) for name, part in model.named_children() if part is not model.base_model]
    head = [name for name, part in parts if list(part.parameters())]
    head += ["pooler"] * any(".pooler." in name for name in missing)
    refuse_missing(model, source, [n for n in missing if not {*head} & {*n.split(".")[:2]}])
    return model, head


def digest_of(source: str) -> str:
    """Return the SHA-256 of the config and the weights of a model that has been loaded."""
    folder = Path(source)
    if not folder.is_dir():
        found = import_transformers().utils.cached_file(
            source, "config.json", local_files_only=True
        )
        folder = Path(found).parent
    digest = hashlib.sha256()
    for file in (folder / "config.json", *sorted(folder.glob("model*.safetensors"))):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def _quietly() -> Iterator[None]:
    logging = import_transformers().logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
