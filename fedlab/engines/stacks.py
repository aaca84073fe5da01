"""Cuts a cohort into stacks. The cuts follow sizes alone, so they are the same on any machine."""

import math

import numpy as np

from fedlab.payload import Clients

# Weights and inputs of one step, in numbers: large enough to amortise Python, and small enough
# to stay in a CPU's cache.
CPU_STACK = 1 << 21
GPU_STACK = 1 << 27
_CHEAP_PADDING = 32


def cut_stacks(
    clients: Clients,
    sizes: Clients,
    batch_size: int | None,
    weights: int,
    inputs: int,
    budget: int,
) -> list[Clients]:
    """Stacks of clients, largest first, given the numbers per model and per sample."""
    order = np.lexsort((clients, -sizes))
    clients = clients[order]
    widths = np.minimum(sizes[order], batch_size or sizes.max())
    stacks: list[Clients] = []
    while len(clients):
        widest = int(widths[0])
        alike = int((widths >= widest / 2).sum()) if widest > _CHEAP_PADDING else len(clients)
        load = alike * (weights + widest * inputs) / budget
        # An even number keeps two cores busy.
        count = 1 if load < 0.125 else 2 * math.ceil(load / 2)
        stacks += np.array_split(clients[:alike], min(count, alike))
        clients, widths = clients[alike:], widths[alike:]
    return stacks
