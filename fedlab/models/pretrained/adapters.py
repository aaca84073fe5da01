"""LoRA by PEFT: adds an adapter to a model, and writes trained weights in PEFT's own format."""

import json
from collections.abc import Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedlab.core.payload import Tensors
from fedlab.models.backbone import LoraLayer
from fedlab.models.hub import import_transformers
from fedlab.models.pretrained.keys import AdapterKeys
from fedlab.support import extras
from fedlab.support.errors import InputError, listing

_PREFIX = "base_model.model."  # of a layer's name inside PEFT's wrapper


def with_adapter(
    model: Any, keys: AdapterKeys, task: str | None, head: Sequence[str], dtype: torch.dtype
) -> Any:
    """Wrap `model`, of which only the adapter and the `head` then train, in `dtype`."""
    assert keys.lora
    peft, rank = extras.optional("peft"), max(keys.lora)
    layers = _targets(model, keys, head)
    config = peft.LoraConfig(
        task_type=task,
        r=rank,
        lora_alpha=keys.scale * rank,
        target_modules=list(layers),
        modules_to_save=list(head) or None,
        fan_in_fan_out=not all(isinstance(layer, nn.Linear) for layer in layers.values()),
    )
    wrapped = peft.get_peft_model(model, config)
    for weight in (each for each in wrapped.parameters() if each.requires_grad):
        weight.data = weight.data.to(dtype)
    for layer in map(model.get_submodule, layers):
        layer.register_buffer("residual", torch.empty(0), persistent=False)
        layer.register_forward_hook(_add_residual)
    return wrapped


def _add_residual(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if not layer.residual.numel():
        return output
    return output + F.linear(inputs[0].to(layer.residual.dtype), layer.residual).to(output.dtype)


def _targets(model: Any, keys: AdapterKeys, head: Sequence[str]) -> dict[str, nn.Module]:
    kinds = nn.Linear, import_transformers().pytorch_utils.Conv1D  # GPT-2's transposed Linear
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, kinds)
        and layer is not model.get_output_embeddings()
        and not {*head} & {*name.split(".")[:2]}
    }
    if not layers:
        raise InputError(f"{keys.source} has no linear layer to adapt. Set model.lora=null.")
    for target in keys.targets:
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            known = listing(dict.fromkeys(name.rpartition(".")[2] for name in layers), 20)
            raise InputError(f"model.targets: {keys.label} has no layer {target}. It has {known}.")
    endings = tuple(f".{target}" for target in keys.targets) or ("",)
    return {name: layer for name, layer in layers.items() if f".{name}".endswith(endings)}


def lora_layers(module: nn.Module) -> list[LoraLayer]:
    return [
        LoraLayer(
            f"{name}.lora_A.default.weight", f"{name}.lora_B.default.weight", f"{name}.residual"
        )
        for name, layer in module.named_modules()
        if hasattr(layer, "lora_A")
    ]


def adapter_files(wrapped: Any, scale: float, weights: Tensors) -> dict[str, bytes]:
    """`weights` has the names of `wrapped`. A residual joins the factors, at full rank."""
    weights, config = dict(weights), wrapped.peft_config["default"].to_dict()
    ranks = {}
    for a, b, residual in lora_layers(wrapped):
        if residual in weights:
            change = weights[b] @ weights[a] + weights.pop(residual) / scale
            identity = torch.eye(rank := min(change.shape)).to(change)
            is_tall = change.shape[1] == rank
            weights[b], weights[a] = (change, identity) if is_tall else (identity, change)
            ranks[residual.removeprefix(_PREFIX).removesuffix(".residual")] = rank
    config |= {"rank_pattern": ranks, "alpha_pattern": {n: scale * r for n, r in ranks.items()}}
    config |= {"inference_mode": True}
    # This renames them, and leaves out the base model.
    saved = extras.optional("peft").get_peft_model_state_dict(
        wrapped, wrapped.state_dict() | weights, save_embedding_layers=False
    )
    return {
        "adapter_config.json": json.dumps(config, indent=1, default=sorted).encode(),
        "adapter_model.safetensors": _serialised(saved),
    }


def _serialised(tensors: Tensors) -> bytes:
    whole = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    return safetensors.torch.save(whole, {"format": "pt"})
