"""Where tensors live."""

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
