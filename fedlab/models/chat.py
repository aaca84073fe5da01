"""How a model expects a question, and where its answer begins."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

Messages = list[dict[str, Any]]
Prompt = str | Messages
Row = Mapping[str, Any]  # a prompt, perhaps an image, and the columns that rewards read
_MARK = "XYZ"


def template_options(processor: Any) -> dict[str, Any]:
    """Thinking is off. A processor would take a name that its template lacks for its own."""
    return {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}


def end_of_turn(processor: Any) -> int | None:
    """The special token with which the chat template closes an answer, if any."""
    if not getattr(processor, "chat_template", None):
        return None
    tokenizer = getattr(processor, "tokenizer", processor)
    content = _MARK if tokenizer is processor else [{"type": "text", "text": _MARK}]
    messages = [{"role": role, "content": content} for role in ("user", "assistant")]
    closing = processor.apply_chat_template(messages, tokenize=False).rpartition(_MARK)[2]
    tokens = tokenizer.encode(closing.rstrip(), add_special_tokens=False)
    return tokens[-1] if tokens and tokens[-1] in tokenizer.get_added_vocab().values() else None


class ChatFormat:
    """The tokenizer's chat template, or without one lines of Q: and A:."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def prompt(self, question: str, earlier: Sequence[tuple[str, str]] = ()) -> str:
        """The text up to where the answer begins, after `earlier` questions and answers."""
        if not getattr(self._tokenizer, "chat_template", None):
            shown = "".join(f"Q: {q}\nA: {a.strip()}\n\n" for q, a in earlier)
            return f"{shown}Q: {question}\nA:"
        turns = [text for q, a in earlier for text in (q, a.strip())] + [question]
        roles = ("user", "assistant")
        messages = [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns)]
        return self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )

    def spaced(self, prompt: str, answer: str) -> str:
        """The answer as it follows the prompt: after a space, unless the format writes none."""
        ending, is_tight = self._ending
        follows = prompt[-1:].isspace() or (is_tight and prompt.endswith(ending))
        return " " * (not follows) + answer.strip()

    @cached_property
    def _ending(self) -> tuple[str, bool]:
        """What ends a prompt, and whether an earlier answer follows that without a space."""
        ending = self.prompt(_MARK).rpartition(_MARK)[2]
        return ending, bool(ending) and f" {_MARK}" not in self.prompt("?", [("?", _MARK)])
