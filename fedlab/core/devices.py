"""Where tensors live."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import torch

from fedlab.support.errors import InputError


def check_device(device: str) -> None:
    if device.startswith("cuda") and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={device}, but torch finds no such GPU. Use device=cpu.")


def device_for(device: Any) -> str:
    """Return the device by name. For `auto` that is a GPU, if there is one."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    check_device(str(device))
    return str(device)


@contextmanager
def exact_gpu_kernels() -> Iterator[None]:
    """Have a GPU give the same bits in every run, with all of float32's digits.

    By default cuDNN picks kernels that add in any order, and rounds factors to TF32's ten bits.
    """
    if not torch.cuda.is_available():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats only with this
    cudnn = torch.backends.cudnn
    wanted = [
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
        *((each, "fp32_precision", "ieee") for each in (cudnn.conv, cudnn.rnn)),  # type: ignore[attr-defined]
        (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
        (import_module("torch.utils.deterministic"), "fill_uninitialized_memory", False),
    ]
    with ExitStack() as undo:
        for owner, name, value in wanted:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        undo.callback(
            torch.set_deterministic_debug_mode, mode := torch.get_deterministic_debug_mode()
        )
        torch.set_deterministic_debug_mode(mode or "warn")  # of an operator that has no such kernel
        yield
