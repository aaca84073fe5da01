"""A stand-in for a GPU. Its tensors compute on the CPU, but keep a device's rules: they do not mix
with the host's, NumPy cannot see them, and each time that the host would wait for them is counted.
"""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

NAME = "meta"
_DEVICE, _HOST = torch.device(NAME), torch.device("cpu")
_TRANSFERS = ("_to_copy", "copy_")
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_READING = ("_local_scalar_dense", "nonzero", "equal", "_unique2", "masked_select", "bincount")


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=_DEVICE, **layout
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return Device().__torch_dispatch__(func, types, args, kwargs)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        assert force, "NumPy cannot see a device"
        return self.detach().cpu().numpy()

    def new_tensor(self, data, dtype=None):
        return self.held.new_tensor(data, dtype=dtype).to(_DEVICE)

    def __setitem__(self, index, value):
        is_number = not isinstance(
            value, torch.Tensor
        )  # torch would put it on the true meta device
        super().__setitem__(index, self.new_full((), value) if is_number else value)

    def data_ptr(self):
        return self.held.data_ptr()

    def __deepcopy__(self, memo):
        with torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack():  # under vmap
            copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return memo.setdefault(id(self), copy)


class Device(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits, self.bytes_moved = Counter(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.overloadpacket.__name__
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        there = [t for t in tensors if isinstance(t, OnDevice)]
        assert len(there) == sum(t.is_meta for t in tensors), "made in a way that is not mimicked"
        wanted = kwargs.get("device")
        if not there and wanted != _DEVICE:
            return func(*args, **kwargs)
        stays = wanted != _HOST and not (name == "copy_" and args[0].is_cpu)
        self._account(name, args, kwargs, [t for t in tensors if t.is_cpu], stays)

        def held(value):
            return value.held if isinstance(value, OnDevice) else value

        result = func(
            *tree_map(held, args), **tree_map(held, kwargs) | ({"device": _HOST} if wanted else {})
        )
        if not stays:
            return result
        result = tree_map(lambda t: OnDevice(t) if isinstance(t, torch.Tensor) else t, result)
        return return_and_correct_aliasing(func, args, kwargs, result) if there else result

    def _account(self, name, args, kwargs, on_host, stays):
        if name in _TRANSFERS and (on_host or not stays):
            self.bytes_moved += args[0].nbytes
            self.waits[name] += not (stays and kwargs.get("non_blocking"))
        elif name in _INDEXING and not args[0].is_cpu:
            masks = [t for t in args[1] if t is not None and t.dtype == torch.bool]
            self.waits[name] += bool(masks or on_host)
        elif any(t.ndim for t in on_host) or (on_host and name[-1] == "_" and args[0].is_cpu):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        else:
            self.waits[name] += name in _READING or name == "repeat_interleave"
