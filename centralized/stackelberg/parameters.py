"""Which parameters lead, and which follow."""

from collections import Counter
from typing import Any

from torch import Tensor, nn

from centralized.arguments import require
from fedlab.config.schema import Positive
from fedlab.support.errors import InputError, listing


def find_head(model: nn.Module, head: nn.Module | str) -> nn.Module:
    modules = dict(model.named_modules())
    if isinstance(head, str) and head in modules:
        return modules[head]
    if isinstance(head, str) or all(head is not each for each in modules.values()):
        last = listing(list(modules)[-4:])
        raise InputError(f"head should be a module of the model, or its name. It ends in {last}.")
    return head


def split_parameters(model: nn.Module, head: nn.Module | str) -> tuple[list[Tensor], list[Tensor]]:
    """The trainable parameters of the body and of the head, which may share none."""
    head = find_head(model, head)
    uses, own = (
        Counter(id(p) for module in each.modules() for p in module.parameters(recurse=False))
        for each in (model, head)
    )
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if tied := [name for name, p in trained.items() if 0 < own[id(p)] < uses[id(p)]]:
        raise InputError(f"{tied[0]} is tied between the body and the head. Untie it.")
    body, follower = ([p for p in trained.values() if (id(p) in own) == b] for b in (False, True))
    if not (body and follower):
        raise InputError(f"The {'head' if body else 'body'} has no parameter to train.")
    return [*body], [*follower]


def stackelberg_param_groups(
    model: nn.Module, head: nn.Module | str, lr: float, head_ratio: float = 3.0
) -> list[dict[str, Any]]:
    """For any torch optimizer, which then moves both at once, from one gradient."""
    require(Positive, lr=lr, head_ratio=head_ratio)
    body, follower = split_parameters(model, head)
    return [
        {"params": body, "lr": lr, "role": "body"},
        {"params": follower, "lr": lr * head_ratio, "role": "head"},
    ]
