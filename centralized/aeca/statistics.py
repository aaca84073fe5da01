"""Every detector's score from one text's logits. Higher means member."""

import math
import zlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedlab.config.schema import NonNegative, Positive, Section, Share

HALVES = ("fluctuation", "steadiness")  # of AECA's score, which are no detectors of their own
METHODS = ("aeca", "loss", "zlib", "min_k", "min_k++", "dc_pdd", *HALVES)
NO_REFERENCE = "_no_reference"
_WEIGHTED_BY_RARITY = ("aeca", "dc_pdd", "fluctuation")
_ROWS = 256  # of logits at a time


class Settings(Section):
    lam: NonNegative = 1
    temperature: Positive = 1
    k: Share = 0.2
    cap: Positive = 0.01


def method_names(has_reference: bool) -> tuple[str, ...]:
    """Return `METHODS`. Without a reference, those that need one are other scores, and say so."""
    if has_reference:
        return METHODS
    return tuple(name + NO_REFERENCE if name in _WEIGHTED_BY_RARITY else name for name in METHODS)


def filtered(potential: NDArray[Any]) -> NDArray[Any]:
    """S_t = Phi_t - Phi_(t+1), and S_n = Phi_n."""
    return potential - np.append(potential[1:], 0)


def by_token(logits: Tensor, tokens: list[int], temperature: float) -> NDArray[np.float64]:
    """[3, tokens]: ln p, ln p at the temperature, and ln p in standard units of its row."""
    found = []
    for rows, own in zip(
        logits.split(_ROWS), torch.tensor(tokens, device=logits.device).split(_ROWS)
    ):
        log_p = rows.log_softmax(1).clamp_min(-1e4)  # so that 0 ln 0 is 0
        tempered = log_p if temperature == 1 else (rows / temperature).log_softmax(1)
        p = log_p.exp()
        centred = log_p - (p * log_p).sum(1, keepdim=True)
        spread = (p * centred.square()).sum(1).clamp_min(1e-12).sqrt()
        plain, warm, above = (x.gather(1, own[:, None])[:, 0] for x in (log_p, tempered, centred))
        found.append(torch.stack([plain, warm, above / spread]))
    return torch.cat(found, 1).cpu().double().numpy()


def scores_of(
    values: NDArray[Any],
    tokens: list[int],
    text: str,
    information: NDArray[Any],
    settings: Settings,
) -> dict[str, float]:
    (log_p, tempered, standard), rarity = values, information[tokens]
    least = max(1, math.floor(settings.k * len(tokens) + 1e-9))
    firsts = np.unique(tokens, return_index=True)[1]
    fluctuation, steadiness = filtered(np.exp(tempered) * rarity).std(), -tempered.std()
    return {
        "aeca": fluctuation + settings.lam * steadiness,
        "loss": log_p.mean(),
        "zlib": log_p.mean() / len(zlib.compress(text.encode())),
        "min_k": np.sort(log_p)[:least].mean(),
        "min_k++": np.sort(standard)[:least].mean(),
        "dc_pdd": np.minimum(np.exp(log_p) * rarity, settings.cap)[firsts].mean(),
        "fluctuation": fluctuation,
        "steadiness": steadiness,
    }
