"""Log-probabilities of texts and of answers, in batches."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from centralized.arguments import require
from centralized.language.loading import LanguageModel, Tokens
from centralized.language.prefixes import PrefixCache, shared_length
from centralized.language.progress import shown
from fedlab.config.schema import Count
from fedlab.models.loading import require_room
from fedlab.support.errors import InputError, RunError

_WORTH_SHARING = 16  # tokens


def predictions(
    model: LanguageModel, sequences: Sequence[Tokens], batch_size: int, progress: bool = False
) -> Iterator[tuple[int, Tensor]]:
    """Yield each sequence's index and the logits for its tokens after the first, longest first."""
    order = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
    starts = range(0, len(order), batch_size)
    for start in shown(starts, "Scoring", progress):
        rows = [sequences[index][:-1] for index in order[start : start + batch_size]]
        for index, row, logits in zip(order[start:], rows, model.logits(rows, len(rows[0]))):
            yield index, finite_logits(logits[: len(row)])


def answer_log_probs(
    model: LanguageModel,
    prompts: Sequence[str],
    answers: Sequence[Sequence[str]],
    batch_size: int = 8,
) -> NDArray[np.float64]:
    """Return log-probabilities [prompts, answers]. Prompts with a common prefix share a cache."""
    require(Count, batch_size=batch_size)
    # Answers of one token are all read from the same row.
    asked: dict[tuple[int, ...], list[tuple[int, int, Tokens]]] = {}
    for p, (prompt, own) in enumerate(zip(prompts, answers, strict=True)):
        pairs = [model.answered(prompt, answer) for answer in own]
        if len({tuple(after) for _, after in pairs}) < len(own):
            raise InputError(f"The model's tokens do not tell the answers {list(own)} apart.")
        for a, (before, after) in enumerate(pairs):
            require_room(model.model, len(before + after), f"Prompt {p + 1} with its answer")
            asked.setdefault(tuple(before + after[:-1]), []).append((p, a, after))
    needed = {row: max(len(after) for *_, after in own) for row, own in asked.items()}
    found, cache = np.zeros((len(prompts), max(map(len, answers), default=0))), PrefixCache(model)
    for shared, rows in _batches(needed, batch_size, cache.works):
        first = min(len(row) - needed[row] for row in rows)
        past = cache.branch(list(rows[0][:shared]), len(rows)) if shared else None
        rests = [list(row[shared:]) for row in rows]
        for row, logits in zip(rows, model.logits(rests, max(map(len, rows)) - first, past)):
            for p, a, after in asked[row]:
                own_logits = finite_logits(logits[: len(row) - first][-len(after) :])
                found[p, a] = float(own_logits.log_softmax(1)[range(len(after)), after].sum())
    return found


def _batches(
    needed: dict[tuple[int, ...], int], size: int, shares: bool
) -> list[tuple[int, list[tuple[int, ...]]]]:
    """Return batches of rows, each with its count of cached tokens. A row keeps at least two."""
    groups: list[tuple[int, list[tuple[int, ...]]]] = []
    for row in sorted(needed):
        most = len(row) - max(2, needed[row]) if shares else 0
        shared, members = groups[-1] if groups else (0, [row])
        common = min(shared, most, shared_length(members[0], row))
        # A row joins unless the others would then reread more than it saves.
        if common >= max(_WORTH_SHARING, len(row) // 2, len(members) * (shared - common)):
            groups[-1] = (common, [*members, row])
        else:
            groups.append((most, [row]))
    alone = sorted((rows[0] for _, rows in groups if len(rows) == 1), key=len, reverse=True)
    groups = [group for group in groups if len(group[1]) > 1] + [(0, alone)]
    return [(n, rows[at : at + size]) for n, rows in groups for at in range(0, len(rows), size)]


def finite_logits(logits: Tensor) -> Tensor:
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if not logits.amax(-1).isfinite().all():
        raise RunError("The model gave logits that are not finite. Try bfloat16 or float32.")
    return logits
