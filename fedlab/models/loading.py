"""A pretrained model, whole and on its device, and what it can read."""

import math
import os
from typing import Any

import torch
from torch import nn

from fedlab.core.devices import device_for
from fedlab.models.hub import from_hub
from fedlab.support.errors import InputError, listing

_DTYPES = {name: getattr(torch, name) for name in ("float64", "float32", "bfloat16", "float16")}


def load_weights(
    loader: str, source: Any, device: Any = "auto", dtype: Any = "auto", **options: Any
) -> Any:
    """Load a model: by default on a GPU in its own type, or else on the CPU in float32."""
    model, missing = load_partly(loader, source, device, dtype, **options)
    unread = ("pooler.",) * (loader == "AutoModel")  # an encoder's tokens come before it
    refuse_missing(model, source, [name for name in missing if not name.startswith(unread)])
    return model


def load_partly(
    loader: str, source: Any, device: Any, dtype: Any, **options: Any
) -> tuple[Any, list[str]]:
    """Also return the names of the weights that the checkpoint lacks, which are random."""
    device = device_for(device)
    if dtype not in ("auto", *_DTYPES, *_DTYPES.values()):
        raise InputError(f"dtype should be one of {listing(['auto', *_DTYPES])}, not {dtype!r}.")
    if dtype == "auto" and device == "cpu":
        dtype = "float32"
    options |= {"use_safetensors": True, "output_loading_info": True}
    model, found = from_hub(loader, os.fspath(source), dtype=_DTYPES.get(dtype, dtype), **options)
    return model.to(device), sorted(found["missing_keys"])


def refuse_missing(model: Any, source: Any, missing: list[str]) -> None:
    if missing:
        kind, names = type(model).__name__, listing(missing, 3)
        raise InputError(f"{source} is not a whole {kind}: {names} would be random.")


def model_from(loader: str, source: Any, device: Any, dtype: Any) -> Any:
    """Return the model that a name or a folder stands for. A loaded one is returned as it is."""
    if isinstance(source, str | os.PathLike):
        return load_weights(loader, source, device, dtype)
    if not isinstance(source, nn.Module) or not hasattr(source, "name_or_path"):
        raise InputError(f"A {type(source).__name__} is no Hugging Face model, nor a name of one.")
    if (device, dtype) != ("auto", "auto"):
        raise InputError("device and dtype are for loading. Move a loaded model yourself.")
    return source


def name_of(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else source.name_or_path


def processor_of(loader: str, source: Any, given: Any) -> Any:
    """The tokenizer or processor that is given, or else the one that `source` names."""
    if given is None and not name_of(source):
        what = "tokenizer" if loader == "AutoTokenizer" else "processor"
        raise InputError(f"This model names no {what}. Pass one after the model.")
    return from_hub(loader, name_of(source)) if given is None else given


def context_of(model: Any) -> float:
    """The most tokens that a model reads."""
    config = model.config.get_text_config()
    names = ("max_position_embeddings", "max_seq_len")
    return next(filter(None, (getattr(config, name, None) for name in names)), math.inf)


def require_room(model: Any, length: int, what: str) -> None:
    if length > (most := context_of(model)):
        raise InputError(f"{what} has {length:,} tokens, and the model reads at most {most:,}.")
