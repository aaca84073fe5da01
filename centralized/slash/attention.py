"""Replaces a Hugging Face model's attention for a while, to read or change its probabilities."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from centralized.language import LanguageModel
from centralized.language.loading import agree, evaluating
from centralized.slash.plan import Plan
from fedlab.models.hub import import_transformers
from fedlab.support.errors import InputError

# From the layer, its probabilities [rows, heads, queries, keys] and each row's sink column.
Edit = Callable[[int, Tensor, Tensor], Tensor]
_NAME, _LEAST_REST = "fedlab_slash", 1e-6


@dataclass
class _Patch:
    layers: Container[int]
    edit: Edit
    decode: bool
    sinks: dict[int, Tensor] = field(default_factory=dict)  # by the number of keys


_patches: dict[int, _Patch] = {}  # by the id of a model's config, which its layers hold


def sharpened(probabilities: Tensor, sink: Tensor, gamma: Tensor | float) -> Tensor:
    """p'_k = gamma p_k, and p'_j = p_j (1 + (1 - gamma) p_k / r), with r the sum of the others."""
    is_sink = torch.arange(probabilities.shape[-1], device=sink.device) == sink.view(-1, 1, 1, 1)
    mass, rest = ((probabilities * side).sum(-1, keepdim=True) for side in (is_sink, ~is_sink))
    given = (1 - gamma) * (rest > _LEAST_REST).to(probabilities)
    gain = 1 + given * mass / rest.clamp_min(_LEAST_REST)
    return probabilities * torch.where(is_sink, 1 - given, gain)


@contextmanager
def sharpen(model: Any, plan: Plan, decode: bool = False) -> Iterator[None]:
    """Acts on prompts, and with `decode` on cached steps of decoding too."""
    model = model.model if isinstance(model, LanguageModel) else model
    with patched(model, plan.heads, sharpening(model, plan), decode):
        yield


def sharpening(model: Any, plan: Plan) -> Edit:
    layers, heads = shape_of(model)
    made_for = len(plan.activity) or layers
    if (
        made_for != layers
        or max(plan.heads) >= layers
        or max(map(max, filter(None, plan.heads.values()))) >= heads
    ):
        raise InputError(f"The plan is not for this model, of {layers} layers of {heads} heads.")
    gammas = torch.ones(layers, heads, 1, 1, dtype=torch.float64)
    for layer, own in plan.heads.items():
        gammas[layer, own] = float(plan.gamma)
    return lambda layer, p, sink: sharpened(p, sink, gammas[layer].to(p))


def shape_of(model: Any) -> tuple[int, int]:
    """Layers, and heads in each."""
    if not isinstance(model, nn.Module) or not hasattr(model, "set_attn_implementation"):
        raise InputError(f"This takes a loaded Hugging Face model, not a {type(model).__name__}.")
    config = model.config.get_text_config()  # type: ignore[union-attr,operator]
    if not getattr(config, "num_attention_heads", None):
        raise InputError(f"{type(model).__name__} has no attention to sharpen.")
    return config.num_hidden_layers, config.num_attention_heads


@contextmanager
def patched(model: Any, layers: Container[int], edit: Edit, decode: bool = False) -> Iterator[None]:
    """Layers outside `layers` keep the fused kernel, and form no map."""
    transformers, config = import_transformers(), model.config.get_text_config()
    if id(config) in _patches:
        raise InputError("This model is being sharpened already.")
    transformers.AttentionInterface.register(_NAME, _attend)
    transformers.AttentionMaskInterface.register(_NAME, _mask)  # or it would read the future
    decoder = model if config is model.config else model.get_decoder()
    before, expected, called = config._attn_implementation, _probe(model), set[int]()

    def count(layer: int, probabilities: Tensor, _: Tensor) -> Tensor:
        called.add(layer)
        return probabilities

    try:
        _patches[id(config)] = _Patch(range(config.num_hidden_layers), count, True)
        decoder.set_attn_implementation(_NAME)
        if (
            not agree(expected, _probe(model), model.dtype)
            or len(called) < config.num_hidden_layers
        ):
            raise InputError(
                f"{type(model).__name__} is not supported: not all its layers are plain softmax "
                "attention through transformers' AttentionInterface."
            )
        _patches[id(config)] = _Patch(layers, edit, decode)
        yield
    finally:
        del _patches[id(config)]
        decoder.set_attn_implementation(before)


def _probe(model: Any) -> Tensor:
    with evaluating(model):
        return model(
            input_ids=torch.arange(3, 9, device=model.device)[None], use_cache=False
        ).logits


def _mask(**options: Any) -> Any:
    """The sink is the first token that is not padding. Past a sliding window it is below 0."""
    from transformers.masking_utils import eager_mask

    if patch := _patches.get(id(options["config"])):
        real = options.get("attention_mask")
        first = torch.zeros(1, dtype=torch.long) if real is None else real.int().argmax(1)
        if len(patch.sinks) > 4:  # a pass makes a mask for each kind of layer
            del patch.sinks[next(iter(patch.sinks))]
        patch.sinks.pop(options["kv_length"], None)
        patch.sinks[options["kv_length"]] = first - options.get("kv_offset", 0)
    return eager_mask(**options)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, Tensor | None]:
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    if options.get("s_aux") is not None:
        raise InputError("A model with learned attention sinks is not supported.")
    patch, cap = _patches.get(id(module.config)), options.get("softcap")
    edits = patch and module.layer_idx in patch.layers and (patch.decode or query.shape[2] > 1)
    if not edits and not cap:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    wide = torch.promote_types(query.dtype, torch.float32)  # as the fused kernels sum
    scores = query.to(wide) @ key.to(wide).mT * (options.get("scaling") or query.shape[-1] ** -0.5)
    scores = (scores / cap).tanh() * cap if cap else scores
    probabilities = (scores if attention_mask is None else scores + attention_mask).softmax(-1)
    if patch and edits:
        if (sink := patch.sinks.get(key.shape[2])) is None:
            raise InputError("Sharpening finds the sink in a 2-D attention_mask, not a 4-D one.")
        probabilities = patch.edit(module.layer_idx, probabilities, sink.to(query.device))
    probabilities = nn.functional.dropout(probabilities, options.get("dropout", 0)).to(value.dtype)
    return (probabilities @ value).transpose(1, 2).contiguous(), probabilities
