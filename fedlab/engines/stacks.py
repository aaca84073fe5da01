"""Cuts a cohort into stacks. The cuts follow sizes alone, so they are the same on any machine."""

import math

import numpy as np

from fedlab.core.payload import Clients

# Weights and inputs of one step, in numbers: large enough to amortise Python, and small enough
# to stay in a CPU's cache.
CPU_STACK = 1 << 22
GPU_STACK = 1 << 27
_CHEAP_PADDING = 32


def cut_stacks(
    clients: Clients,
    sizes: Clients,
    batch_size: int | None,
    weights: int,
    inputs: int,
    budget: int,
    together: bool = False,
) -> list[Clients]:
    """Stacks of clients, largest first, given the numbers per model and per sample."""
    order = np.lexsort((clients, -sizes))
    clients, sizes = clients[order], sizes[order]
    widths = np.minimum(sizes, batch_size or sizes.max())
    is_cheap = (widest := int(widths[0])) <= _CHEAP_PADDING
    if is_cheap and 32 * len(clients) * (weights + widest * inputs) < budget:  # as below, sooner
        return [clients]
    stacks: list[Clients] = []
    while len(clients):
        widest = int(widths[0])
        alike = int((widths >= widest / 2).sum()) if widest > _CHEAP_PADDING else len(clients)
        # A client with more than its share of the work takes more room, or its stack ends last.
        room = np.maximum(sizes[:alike] / max(sizes[:alike].mean(), 1), 1).cumsum()
        load = room[-1] * (weights + widest * inputs) / budget
        # An even number keeps two cores busy.
        is_small = load < (1 / 4 if together else 1 / 16)
        count = 1 if is_small else min(2 * math.ceil(load / 2), math.ceil(room[-1]))
        cuts = np.searchsorted(room, room[-1] * np.arange(1, count) / count, side="right")
        stacks += [stack for stack in np.split(clients[:alike], cuts) if len(stack)]
        clients, sizes, widths = clients[alike:], sizes[alike:], widths[alike:]
    return stacks
