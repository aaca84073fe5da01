"""Whole groups of samples, though TRL hands each process a slice that may cut through one."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from fedlab.support.errors import InputError


class Ballot(NamedTuple):
    """Texts as hashes, which processes can exchange in a tensor."""

    prompt: int
    right: int
    answer: int | None
    mistake: int | None


def groups_of(
    texts: Sequence[Sequence[str | None]], size: int, is_training: bool
) -> list[tuple[list[Ballot], int]]:
    """For each of this process's samples, its group and its place in that.

    Groups go by position, since a batch may hold a prompt twice. Only a trainer calls a reward in
    all processes at once, so only then are theirs gathered.
    """
    own = [[_hash(text) for text in sample] for sample in texts]
    rows, first = _gathered(own) if is_training else (own, 0)
    ballots = [Ballot(p, right, answer or None, anti or None) for p, right, answer, anti in rows]
    groups = [ballots[start : start + size] for start in range(0, len(ballots), size)]
    if len(ballots) % size or any(len({each[:2] for each in group}) > 1 for group in groups):
        raise InputError(
            f"The samples should come in runs of {size} for one prompt. Set the reward's "
            "group_size to the trainer's num_generations."
        )
    return [(groups[n // size], n % size) for n in range(first, first + len(own))]


def _hash(text: str | None) -> int:
    """0 stands for None."""
    if text is None:
        return 0
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True) | 1


def _gathered(own: list[list[int]]) -> tuple[list[list[int]], int]:
    """The rows of all processes in the order of their ranks, and where `own` begins."""
    import torch
    import torch.distributed as processes

    if not (processes.is_available() and processes.is_initialized()):
        return own, 0
    device = "cuda" if "nccl" in processes.get_backend() else "cpu"
    mine = torch.tensor(own, dtype=torch.int64, device=device)
    slices = [torch.empty_like(mine) for _ in range(processes.get_world_size())]
    processes.all_gather(slices, mine)
    return torch.cat(slices).tolist(), processes.get_rank() * len(own)
