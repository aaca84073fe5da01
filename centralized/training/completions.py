"""What TRL hands to a reward function."""

from collections.abc import Callable, Sequence
from typing import Any

Reward = Callable[..., Sequence[float | None]]


def text_of(message: Any) -> str:
    """Return the text of a prompt or completion. For messages, that is the last one's content."""
    content = message if isinstance(message, str) else message[-1].get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content)


def name_of_reward(reward: Any) -> str:
    inner = getattr(reward, "func", reward)  # of a partial
    return getattr(inner, "__name__", type(inner).__name__)
