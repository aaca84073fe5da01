"""Generates and scores text with the experts, gate and router of a finished run."""

from __future__ import annotations

import math
import os
from copy import deepcopy
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from centralized.arguments import require
from centralized.modular_experts.expert import Expert
from centralized.modular_experts.gate import log_mixture
from centralized.modular_experts.mixture import Mixture
from centralized.modular_experts.tokenizers import tokenizer_for
from fedlab.config.catalog import class_of
from fedlab.config.files import read_config
from fedlab.config.schema import Count
from fedlab.core import global_rng
from fedlab.core.randomness import Stream
from fedlab.models.build import members_of
from fedlab.runs.migration import migrated
from fedlab.support import stored_json
from fedlab.support.errors import InputError, describe


class ExpertMixture:
    """The result of `fedlab run method=modular_experts`, loaded from its folder onto the CPU."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        folder = Path(folder).expanduser()
        try:
            gate, self._router = (
                load_file(folder / f"{name}.safetensors") for name in ("model", "router")
            )
            uploads = [
                load_file(folder / f"personal/expert-{k}.safetensors")
                for k in range(len(gate["centre"]))
            ]
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(
                f"{folder} holds no finished run of modular_experts: {describe(error)}"
            ) from None
        self._mass = stored_json.read(folder / "domains.json", lambda mass, **_: mass)
        config = migrated(read_config(folder / "config.yaml"), dict)
        model = class_of("model", config["model"]["name"], "text_mixture")(**config["model"])
        members, length = members_of(model), config["data"]["length"]
        with global_rng.seeded(0):  # building draws weights, which the caller should not feel
            built = [member.build((length,), 1).to(gate["centre"]) for member in members]
        experts = []
        for k, flat in enumerate(uploads):
            weights = (template := built[k % len(built)]).named_parameters()
            expert = deepcopy(template, {id(w): w for name, w in weights if name not in flat})
            assert isinstance(expert, Expert)
            expert.load(flat)
            experts.append(expert)
        self._mixture = Mixture(experts, gate, length)
        self._tokenizer = tokenizer_for(model)

    def generate(self, prompt: str = "", count: int = 1, seed: int = 0) -> list[str]:
        """Continues `prompt` through the router, up to the run's `data.length` tokens in all."""
        require(Count, count=count)
        tokens = self._tokenizer.encode(prompt)
        if len(tokens) >= self._mixture.length:
            raise InputError(
                f"The prompt has {len(tokens)} tokens; sequences end at {self._mixture.length}."
            )
        prompts = torch.tensor(tokens, dtype=torch.int64).expand(count, -1)
        return self._texts(self._mixture.generate(self._router, prompts, Stream.of(seed)))

    def sample(self, count: int = 1, seed: int = 0, candidates: int | None = None) -> list[str]:
        """Draws from the gate's mixture: exactly, or by resampling among `candidates` each."""
        require(Count, count=count)
        require(Count | None, candidates=candidates)
        rng = Stream.of(seed)
        if candidates is None:
            return self._texts(self._mixture.sample(count, rng))
        return self._texts(self._mixture.resample(count, candidates, rng))

    def loss(self, text: str) -> float:
        """The gate's nats per token on the whole sequences into which `text` divides."""
        tokens, length = self._tokenizer.encode(text), self._mixture.length
        if len(tokens) < length:
            raise InputError(
                f"The text has {len(tokens)} tokens; the gate scores sequences of {length}."
            )
        x = torch.tensor(tokens[: len(tokens) // length * length]).view(-1, length)
        log_likelihood = float(log_mixture(self._mixture.gate, self._mixture.scores(x)).mean())
        return (math.log(self._mass) - log_likelihood) / length

    def _texts(self, x: Tensor) -> list[str]:
        return [self._tokenizer.decode(row) for row in x.tolist()]
