"""Prepares a model's weights for training, and saves them afterwards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from centralized.training.policy import Policy
from fedlab.support import atomic


def uses_bfloat16(policy: Policy) -> bool:
    """Return whether to compute in bfloat16: on a GPU, if the model came in half precision."""
    is_half = policy.model.dtype in (torch.bfloat16, torch.float16)
    return is_half and not policy.on_cpu and torch.cuda.is_bf16_supported(including_emulation=False)


def widen(model: Any) -> None:
    """Cast trainable weights to float32, since small steps round to nothing in half precision."""
    for weights in model.parameters():
        if weights.requires_grad and weights.dtype in (torch.bfloat16, torch.float16):
            weights.data = weights.data.float()


def prepare(policy: Policy, lora: int | None) -> None:
    """Widen what trains. Under an adapter the model stays as it is, unless its gradients would
    pass through float16, in which small ones round to zero.
    """
    if not lora or (policy.model.dtype == torch.float16 and not uses_bfloat16(policy)):
        widen(policy.model)


def lora_config(rank: int, model: Any) -> Any:
    from peft import LoraConfig

    is_transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
    return LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=is_transposed
    )


def save_adapter(adapted: Any, out: Path) -> None:
    with atomic.replacing_folder(out / "adapter") as folder:
        adapted.save_pretrained(folder, save_embedding_layers=False)


def save_model(policy: Policy, out: Path) -> None:
    with atomic.replacing_folder(out / "model") as folder:
        policy.save(folder)


def merged(adapted: Any) -> Any:
    """Merge the adapter into the model in float32, since half precision would lose most of it.

    A quantised model cannot hold the sum, and is returned as it is.
    """
    if getattr(adapted, "is_quantized", False):
        return adapted
    widen(adapted.requires_grad_())
    model = adapted.merge_and_unload().requires_grad_()
    vars(model).pop("peft_config", None)
    return model


@contextmanager
def counting_positions(model: Any) -> Iterator[None]:
    """Make position ids skip the left padding, as they do in `generate`.

    Otherwise a model with absolute positions, such as GPT-2, is trained on other inputs than it was
    sampled with.
    """

    def add(_: Any, arguments: Any, named: dict[str, Any]) -> Any:
        mask = named.get("attention_mask")
        is_first_pass = named.get("past_key_values") is None and named.get("position_ids") is None
        if is_first_pass and mask is not None and mask.ndim == 2:
            named["position_ids"] = (mask.long().cumsum(1) - 1).clamp_min(0)
        return arguments, named

    names = {name.rpartition(".")[2] for name, _ in model.base_model.named_children()}
    with ExitStack() as hooks:
        if "wpe" in names:
            hooks.enter_context(model.base_model.register_forward_pre_hook(add, with_kwargs=True))
        yield
