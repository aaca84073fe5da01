"""Turns the user's texts into the rows of tokens that modules.py takes."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedlab.core.memory import require_memory
from fedlab.models.chat import ChatFormat, end_of_turn
from fedlab.models.hub import from_hub
from fedlab.models.pretrained.keys import PretrainedKeys
from fedlab.models.pretrained.modules import PADDING
from fedlab.support.errors import InputError

Tokens = list[int]
_USUAL_LENGTH, _MARK = 512, "XYZ"


class Tokenizer:
    """A special token's name in a user's text, such as </s>, stays text."""

    def __init__(self, keys: PretrainedKeys) -> None:
        self._keys, config = keys, from_hub("AutoConfig", keys.source).get_text_config()
        if not hasattr(config, "vocab_size"):
            raise InputError(f"{keys.source} is a {config.model_type} model, which reads no text.")
        self.inner: Any = from_hub("AutoTokenizer", keys.source)
        if not self._plain(["a b"])[0]:
            raise InputError(f"{keys.source} has no tokenizer's files.")
        self.inner.truncation_side = "right"
        context = min(
            getattr(config, "max_position_embeddings", 0) or np.inf, self.inner.model_max_length
        )
        if (keys.length or 0) > context:
            raise InputError(
                f"model.length={keys.length}, but {keys.label} reads {context:,} tokens."
            )
        self.length = keys.length or int(min(context, _USUAL_LENGTH))
        if self.length <= (marks := max(1, self.inner.num_special_tokens_to_add())):
            raise InputError(f"model.length must be above {marks}, or no token of a text is left.")
        if keys.template == "plain":
            self.inner.chat_template = None

    @property
    def padding(self) -> int:
        token = self._keys.pad_token or self.inner.pad_token
        if token is None:
            raise InputError(
                f"{self._keys.source} has no padding token, by which a classifier finds a text's "
                f"end. Name one that no text holds, as in 'model.pad_token={self.inner.eos_token}'."
            )
        if token not in self.inner.get_vocab():
            raise InputError(f"model.pad_token={token} is no token of {self._keys.source}.")
        return self.inner.convert_tokens_to_ids(token)

    @cached_property
    def endings(self) -> list[int]:
        """The tokens that end an answer. Training uses the first."""
        found = [end_of_turn(self.inner), self.inner.eos_token_id]
        if not (endings := [token for token in found if token is not None]):
            raise InputError(f"{self._keys.source} has no token with which to end a text.")
        return endings

    def for_classifier(self, texts: Sequence[str]) -> tuple[NDArray[np.int32], int]:
        """Return the rows, and how many of them were cut."""
        options: dict[str, Any] = {"split_special_tokens": True, "verbose": False}
        tokens = self.inner(list(texts), **options).input_ids
        if long := [row for row, each in enumerate(tokens) if len(each) > self.length]:
            options |= {"truncation": True, "max_length": self.length}  # which keeps a last [SEP]
            for row, cut in zip(long, self.inner([texts[n] for n in long], **options).input_ids):
                tokens[row] = cut
        return self._padded(tokens, self.length), len(long)

    def openings(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text after a first token, so that all of its own can be scored."""
        first = self.inner.bos_token_id
        first = self.endings[-1] if first is None else first
        return [[first, *tokens] for tokens in self._plain(texts)]

    def prompts(self, questions: Sequence[str]) -> list[Tokens]:
        """Return each question in the chat template, up to where its answer begins."""
        if not (self.inner.chat_template or self._keys.template == "plain"):
            raise InputError(
                f"{self._keys.source} has no chat template. Choose a model that has one, or set "
                "model.template=plain for lines of Q: and A:. An encoder such as BERT cannot "
                "write answers at all."
            )
        tokens = self._marked([self._format.prompt(question) for question in questions])
        before, after = self._marked(self._format.prompt(_MARK).rsplit(_MARK, 1))
        for row in (row for row, text in enumerate(questions) if self._special.search(text)):
            tokens[row] = before + self._plain([questions[row]])[0] + after
        marked = self.inner.encode("a b")  # a chat template writes the first tokens itself
        opening = marked[: marked.index(self._plain(["a b"])[0][0])] * (
            not self.inner.chat_template
        )
        return [opening + each for each in tokens]

    def answers(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each answer as it follows a prompt, with the token that ends it."""
        ending = self._format.prompt(_MARK).rpartition(_MARK)[2]
        spaced = [self._format.spaced(ending, text) for text in texts]
        # Together with what precedes it, since some tokenizers open every text with a space.
        (before,), wholes = self._marked([ending]), self._marked([ending + each for each in spaced])
        tokens = [whole[len(before) :] for whole in wholes]
        for row, (whole, text) in enumerate(zip(wholes, spaced)):
            if whole[: len(before)] != before or self._special.search(text):
                tokens[row] = self._plain([text])[0]
        return [[*each, self.endings[0]] for each in tokens]

    def rows(self, given: Sequence[Tokens], counted: Sequence[Tokens]) -> NDArray[np.int32]:
        """Return a language model's rows, each cut to the length."""
        rows = [[len(one), *one, *other][: self.length + 1] for one, other in zip(given, counted)]
        return self._padded(rows, self.length + 1)

    def text_of(self, tokens: Sequence[int]) -> str:
        real = [token for token in tokens if token != PADDING and token not in self.endings]
        return self.inner.decode(real, clean_up_tokenization_spaces=False)

    def has_ended(self, tokens: Sequence[int]) -> bool:
        return any(ending in tokens for ending in self.endings)

    @cached_property
    def _format(self) -> ChatFormat:
        return ChatFormat(self.inner)

    @cached_property
    def _special(self) -> re.Pattern[str]:
        added = (each.content for each in self.inner.added_tokens_decoder.values() if each.special)
        return re.compile("|".join(map(re.escape, added)) or "(?!)")

    def _plain(self, texts: Sequence[str]) -> list[Tokens]:
        return self._marked(texts, split_special_tokens=True)

    def _marked(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[Tokens]:
        options = {"add_special_tokens": False, "split_special_tokens": split_special_tokens}
        return self.inner(list(texts), verbose=False, **options).input_ids

    def _padded(self, rows: Sequence[Tokens], width: int) -> NDArray[np.int32]:
        require_memory(8 * len(rows) * width, f"{len(rows):,} texts of model.length={self.length}")
        padded = np.full((len(rows), width), PADDING, np.int32)
        for own, tokens in zip(padded, rows):
            own[: len(tokens)] = tokens
        return padded
