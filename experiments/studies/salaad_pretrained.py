"""SALAAD while a pretrained encoder is fine-tuned, beside cuts of a plainly fine-tuned one.

    python -m experiments.studies.salaad_pretrained AG_NEWS.csv

The file has AG News's columns: the class from 1 to 4, a title and a text. Every setting is chosen
on validation texts, and the cuts anew for each budget.
"""

import csv
import math
import sys
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from centralized.salaad import SALAAD, model_bytes, shrink
from experiments.recipes.salaad import language, post_hoc
from fedlab.core.intervals import proportion, spanned
from fedlab.models.hub import from_hub

_MODEL, _TOKENS, _STEPS, _BATCH = "sentence-transformers/all-MiniLM-L6-v2", 32, 300, 16
_TRAIN, _VALIDATION, _TEST = torch.arange(3400).split([2000, 400, 1000])
_BUDGETS = (0.2, 0.4)  # shares of the matrices' dense bytes
_RATES = (1e-4, 3e-4, 1e-3)
_SALAAD = list(product((1e-3,), (0.003, 0.03), (1, 4)))  # rates, rho, and factors of the gains


class Found(NamedTuple):
    validation: float
    setting: str
    model: nn.Module


class Topics:
    def __init__(self, path: str) -> None:
        with Path(path).open(encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file))
        rows = [rows[n] for n in np.random.default_rng(0).permutation(len(rows))[: _TEST[-1] + 1]]
        options = {"max_length": _TOKENS, "truncation": True, "padding": True}
        texts = [f"{title}. {text}" for _, title, text in rows]
        self._inputs = from_hub("AutoTokenizer", _MODEL)(texts, return_tensors="pt", **options)
        self._labels = torch.tensor([int(row[0]) - 1 for row in rows])

    def _logits(self, model: nn.Module, rows: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return model(**{name: own[rows] for name, own in self._inputs.items()}).logits.float()

    @torch.no_grad()
    def hits(self, model: nn.Module, rows: Tensor) -> Tensor:
        return self._logits(model.eval(), rows).argmax(1) == self._labels[rows]

    def best(self, candidates: Iterable[tuple[str, nn.Module]]) -> Found:
        scored = (
            Found(self.hits(m, _VALIDATION).float().mean().item(), s, m) for s, m in candidates
        )
        return max(scored, key=lambda each: each.validation)

    def train(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> nn.Module:
        def next_loss() -> Tensor:
            rows = _TRAIN[torch.randint(len(_TRAIN), (_BATCH,))]
            return F.cross_entropy(self._logits(model.train(), rows), self._labels[rows])

        list(language.descend(optimizer, next_loss, _STEPS, 0))
        return model


def new_model() -> Any:
    torch.manual_seed(0)
    model = from_hub("AutoModelForSequenceClassification", _MODEL, num_labels=4)
    model.get_input_embeddings().requires_grad_(False)
    return model


def adam(model: nn.Module, rate: float) -> torch.optim.Adam:
    return torch.optim.Adam([p for p in model.parameters() if p.requires_grad], rate, fused=True)


def main(path: str) -> None:
    topics, model = Topics(path), new_model()
    layers = {n: m for n, m in model.named_modules() if "encoder" in n and type(m) is nn.Linear}
    modules, matrices = list(layers), sum(each.weight.nbytes for each in layers.values())
    sizes = [model_bytes(model) - int((1 - share) * matrices) for share in _BUDGETS]

    def show(name: str, found: Iterable[Found]) -> None:
        scores = ((proportion(topics.hits(f.model, _TEST).numpy()), f.setting) for f in found)
        cells = (f"{spanned(*score, '.3f')}, {setting}" for score, setting in scores)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    runs = []
    for rate, rho, factor in _SALAAD:
        gains: Any = {"rank_gain": 0.5 * factor, "density_gain": 0.02 * factor}
        ours = SALAAD(
            adam(model := new_model(), rate), model, modules, rho=rho, admm_every=5, **gains
        )
        topics.train(model, ours)
        whole, setting = ours.export(tolerance=math.inf), f"rho {rho}, gains x {factor}, kappa"
        cuts = (((f"{setting} {k}", shrink(whole, n, k)) for k in (0, 0.5, 1)) for n in sizes)
        runs.append(list(map(topics.best, cuts)))
        print("Tuning:", [each[:2] for each in runs[-1]], file=sys.stderr)
    show("SALAAD, one run", max(runs, key=lambda cuts: sum(each.validation for each in cuts)))

    dense = {rate: topics.train(model := new_model(), adam(model, rate)) for rate in _RATES}
    show("Uncut", [topics.best((f"rate {rate:g}", own) for rate, own in dense.items())])
    for name, cut in post_hoc.POST_HOC.items():
        candidates = (
            (
                (f"rate {r:g}, {s}", m)
                for r, own in dense.items()
                for s, m in cut(own, modules, size)
            )
            for size in sizes
        )
        show(name, found := list(map(topics.best, candidates)))
        again = (
            each._replace(model=topics.train(each.model, adam(each.model, 3e-4))) for each in found
        )
        show(f"{name}, then trained again for each size", again)


if __name__ == "__main__":
    main(*sys.argv[1:])
