"""What a mixture needs of an expert."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fedlab.config.schema import Config
from fedlab.core.payload import Tensors
from fedlab.core.randomness import Stream
from fedlab.models.architecture import Architecture, examine
from fedlab.models.build import ModelChoice
from fedlab.readers.layout import SampleLayout

BYTES = 256
_BLOCK_LOGITS = 1 << 23  # sequences run in blocks with about this many logits


class ExpertChoice(ModelChoice):
    """The keys of one kind of expert."""

    task = "text_mixture"

    def architecture(self, config: Config, samples: Tensor, layout: SampleLayout) -> Architecture:
        length = samples.shape[1]  # an expert returns the log-probability of each token
        module = self.build((length,), 1).to(samples)
        return examine(self.label, module, (2 * samples).long(), SampleLayout.plain(length))


class Expert(nn.Module, ABC):
    """A causal model of sequences of one length, with full support."""

    vocabulary: int = BYTES

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """log p(x_t | x_<t), as [sequences, length]."""

    @abstractmethod
    def next_token(self, prefix: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """log p(. | prefix), and a cache for the call with one more token. It starts as None."""

    def load(self, flat: Tensors) -> None:
        """Takes weights in the flat form in which they travel."""
        own = self.state_dict()
        for name, values in flat.items():
            own[name].copy_(values.view_as(own[name]))

    @torch.no_grad()
    def token_scores(self, x: Tensor) -> Tensor:
        blocks = x.split(max(1, _BLOCK_LOGITS // (self.vocabulary * x.shape[1])))
        return torch.cat([self.eval()(block) for block in blocks])

    def sample(self, count: int, length: int, rng: Stream, device: torch.device) -> Tensor:
        def start() -> Callable[[Tensor], Tensor]:
            cache = None

            def step(prefix: Tensor) -> Tensor:
                nonlocal cache
                log_probabilities, cache = self.eval().next_token(prefix, cache)
                return log_probabilities

            return step

        empty = torch.empty(count, 0, dtype=torch.int64, device=device)
        return continue_sequences(empty, length, start, self.vocabulary, rng)


@torch.no_grad()
def continue_sequences(
    prompts: Tensor,
    length: int,
    start: Callable[[], Callable[[Tensor], Tensor]],
    vocabulary: int,
    rng: Stream,
) -> Tensor:
    """Ancestral sampling at temperature 1. `start()` gives a function of ever longer prefixes."""
    uniforms = rng.uniform((len(prompts), length), prompts.new_empty(0, dtype=torch.float64))[0]
    size, blocks = max(1, _BLOCK_LOGITS // (16 * vocabulary)), []
    for prompt, draws in zip(prompts.split(size), uniforms.split(size)):
        step, x = start(), prompt[:, :0]
        for position in range(length):
            log_probabilities = step(x)
            if position < prompt.shape[1]:
                token = prompt[:, position, None]
            else:
                reached = log_probabilities.double().exp().cumsum(1)
                token = torch.searchsorted(reached, draws[:, position, None] * reached[:, -1:])
            x = torch.cat([x, token], dim=1)
        blocks.append(x)
    return torch.cat(blocks)
