"""Each client's text as sequences of one length, split for its expert, the gate and the test."""

from pathlib import Path

import numpy as np
import torch

from fedlab.config import schema
from fedlab.data import corpora
from fedlab.data.dataset import OwnData
from fedlab.data.federated import FederatedData, shards_of
from fedlab.data.text_files import read_own_text, read_text_folder
from fedlab.errors import InputError
from fedlab.models.experts.tokenizers import tokenizer_for
from fedlab.randomness import Stream

_MOST_CLIENTS = 64  # every client downloads every expert
_RUN, _ORDINARY_OVERLAP = 32, 0.15


def load_text(config: schema.Config, own: OwnData | None = None) -> FederatedData:
    options, notes = config.data, list[str]()
    assert isinstance(options, schema.TextData)
    if own:
        documents = {str(client): list[str]() for client in range(own.clients)}
        documents[str(own.client)] = read_own_text(own.path, notes)
    elif isinstance(options, schema.TextFolder):
        assert options.path is not None
        documents = read_text_folder(Path(options.path), notes)
    else:
        documents = corpora.fortunes() if options.name == "fortunes" else corpora.bundled_text()
    if not 2 <= len(documents) <= _MOST_CLIENTS:
        raise InputError(
            f"The text has {len(documents)} clients, one per file or subfolder; 2 to "
            f"{_MOST_CLIENTS} are needed."
        )
    if config.partition.name not in ("auto", "natural") or config.clients not in (
        None,
        len(documents),
    ):
        raise InputError(
            f"The text names its own {len(documents)} clients: leave out clients and partition."
        )

    tokenizer, parts = tokenizer_for(config.model), []
    for client, (name, texts) in enumerate(documents.items()):
        # A fortune gives its opening only; other documents are cut up whole.
        pieces = 1 if options.name == "fortunes" else None
        sequences = _cut([tokenizer.encode(text) for text in texts], options.length, pieces)
        rng = Stream.of(config.partition_seed, clients=np.array([client])).child("text").generator()
        sequences = rng.permutation(sequences)[: options.max_sequences]
        gate, test = (round(share * len(sequences)) for share in (options.gate, options.test))
        is_here = own is None or client == own.client
        if is_here and min(gate, test, len(sequences) - gate - test) < 1:
            raise InputError(
                f"The client {name} has {len(sequences)} distinct sequences of data.length="
                f"{options.length} tokens: too few to keep some each for its expert, the gate and "
                "the test. Add text, or change data.length, data.gate or data.test."
            )
        parts.append(
            torch.from_numpy(sequences)
            .to(config.device)
            .split([len(sequences) - gate - test, gate, test])
        )
    splits = {
        split: shards_of(list(blocks), [block.new_zeros(len(block)) for block in blocks])
        for split, blocks in zip(("train", "gate", "test"), zip(*parts))
    }
    notes += overlap_note(splits["train"].x, splits["test"].x)
    return FederatedData(splits, [], list(documents), "natural", notes)


def _cut(documents: list[list[int]], length: int, pieces: int | None) -> np.ndarray:
    """Distinct sequences, so that none can be in two splits. Leftover ends are dropped."""
    blocks = [
        np.array(tokens[: len(tokens) // length * length], np.int64).reshape(-1, length)[:pieces]
        for tokens in documents
    ]
    return np.unique(np.concatenate([np.empty((0, length), np.int64), *blocks]), axis=0)


def overlap_note(train: torch.Tensor, test: torch.Tensor) -> list[str]:
    if (share := _overlap(train, test)) <= _ORDINARY_OVERLAP:
        return []
    return [
        f"{share:.0%} of the test sequences repeat {_RUN} tokens of the training text word for "
        "word, which flatters every loss. Look for duplicated passages."
    ]


def _overlap(train: torch.Tensor, test: torch.Tensor) -> float:
    """The share of test sequences with a run of tokens that is also in training."""
    if min(train.shape[1], test.shape[1]) < _RUN:
        return 0.0
    factors = Stream.of(0).bits(_RUN)[0]
    known, asked = (
        np.lib.stride_tricks.sliding_window_view(x.cpu().numpy().astype(np.uint64), _RUN, 1)
        @ factors
        for x in (train, test)
    )
    return float(np.isin(asked, known).any(1).mean())
