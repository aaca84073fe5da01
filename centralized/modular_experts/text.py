"""Each client's text as sequences of one length, split for its expert, the gate and the test."""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator

from centralized.modular_experts.tokenizers import tokenizer_for
from fedlab.config.schema import Config, Count, DataChoice, Encoding, Inside
from fedlab.core.randomness import Stream
from fedlab.data.federated import FederatedData, shards_of
from fedlab.data.splitting.text import has_run_among, runs_of, split_text
from fedlab.readers import corpora
from fedlab.readers.dataset import Indices, OwnData
from fedlab.readers.text_files import read_own_text, read_text_folder
from fedlab.support.errors import InputError

_MOST_CLIENTS = 64  # every client downloads every expert
_RUN_ACROSS_CLIENTS = 64  # shorter runs are common between texts of one language

Splits = dict[str, Indices]  # one client's sequences


class TextData(DataChoice):
    """Text for each client, with the keys by which it is cut into sequences."""

    is_public = True
    openings_only: ClassVar[bool] = False  # otherwise a document is cut up whole

    length: Count
    gate: Inside
    test: Inside
    max_sequences: Count | None

    def documents(self) -> dict[str, list[str]]:
        return corpora.bundled_text()


class Fortunes(TextData):
    openings_only = True

    def documents(self) -> dict[str, list[str]]:
        return corpora.fortunes()


class TextFolder(TextData):
    is_public, is_own_files = False, True

    path: str | None = None
    encoding: Encoding

    def documents(self) -> dict[str, list[str]]:
        return read_text_folder(Path(str(self.path)), self.encoding)


def load_text(config: Config, own: OwnData | None = None) -> FederatedData:
    options, notes = config.data, list[str]()
    assert isinstance(options, TextData)
    if own:
        documents = {str(client): list[str]() for client in range(own.clients)}
        documents[str(own.client)] = read_own_text(
            own.path, own.encoding or getattr(options, "encoding", None)
        )
    else:
        documents = options.documents()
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

    tokenizer, parts, generators = tokenizer_for(config.model), [], []
    for client, texts in enumerate(documents.values()):
        pieces = 1 if options.openings_only else None
        cut = [_cut(tokenizer.encode(text), options.length)[:pieces] for text in ("", *texts)]
        rng = Stream.of(config.partition_seed, clients=np.array([client])).child("text").generator()
        if config.protocol == 1:
            part = _split_at_random(cut, options, rng)
        else:  # every node has all of a built-in text, and compares it below
            seed = config.partition_seed if options.is_own_files else None
            part = _split(cut, options, rng, seed)
            if not (own or all(map(len, part.values()))):  # too few documents to go by chance
                part = _split(cut, options, rng, None)
        parts.append(part)
        generators.append(rng)
    if config.protocol > 1:
        _drop_what_others_train_on(parts, notes)
        parts = [_subset(part, options, rng) for part, rng in zip(parts, generators)]
    for client, (name, part) in enumerate(zip(documents, parts)):
        if (own is None or client == own.client) and not all(map(len, part.values())):
            raise InputError(
                f"The client {name} has {sum(map(len, part.values()))} distinct sequences of "
                f"data.length={options.length} tokens, once repeated passages are left out: too "
                "few to keep some each for its expert, the gate and the test. Add text, or change "
                "data.length, data.gate, data.test or partition.seed."
            )
    splits = {}
    for split in ("train", "gate", "test"):
        blocks = [torch.from_numpy(part[split]).to(config.device) for part in parts]
        splits[split] = shards_of(blocks, [block.new_zeros(len(block)) for block in blocks])
    digest = f"{zlib.crc32(splits['test'].x.cpu().numpy().tobytes()):08x}"
    data = FederatedData(splits, [], list(documents), "natural", notes)
    return replace(data, test_set=digest, regrouped=config.protocol > 1)


def _cut(tokens: list[int], length: int) -> Indices:
    """A leftover end is dropped."""
    return np.array(tokens[: len(tokens) // length * length], np.int64).reshape(-1, length)


def _split(documents: list[Indices], options: TextData, rng: Generator, seed: int | None) -> Splits:
    if options.gate + options.test >= 1:
        raise InputError("data.gate and data.test leave too few sequences to train on. Lower them.")
    return split_text(documents, options.gate, options.test, rng, seed)


def _subset(splits: Splits, options: TextData, rng: Generator) -> Splits:
    """Shuffle each split, and keep its share of data.max_sequences."""
    shares = {"train": 1 - options.gate - options.test, "gate": options.gate, "test": options.test}
    most = options.max_sequences
    return {
        name: rng.permutation(each)[: most and round(shares[name] * most)]
        for name, each in splits.items()
    }


def _split_at_random(documents: list[Indices], options: TextData, rng: Generator) -> Splits:
    """The split of protocol 1."""
    sequences = rng.permutation(np.unique(np.concatenate(documents), axis=0))
    count = len(sequences := sequences[: options.max_sequences])
    gate, test = (round(share * count) for share in (options.gate, options.test))
    return dict(
        zip(("train", "gate", "test"), np.split(sequences, [count - gate - test, count - test]))
    )


def _drop_what_others_train_on(parts: list[Splits], notes: list[str]) -> None:
    """A mixture has every client's expert, so a passage is known if any client trains on it."""
    dropped, runs = 0, [runs_of(part["train"].ravel(), _RUN_ACROSS_CLIENTS) for part in parts]
    for part in parts:
        others = np.concatenate([each for other, each in zip(parts, runs) if other is not part])
        for split in ("gate", "test"):
            known = has_run_among(others, part[split], _RUN_ACROSS_CLIENTS)
            part[split], dropped = part[split][~known], dropped + int(known.sum())
    if dropped:
        notes.append(
            f"{dropped} held-out sequences repeat another client's text, and are left out."
        )
