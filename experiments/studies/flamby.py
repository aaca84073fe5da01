"""The figures in docs/tasks.md and docs/privacy.md on FLamby (Ogier du Terrail et al., 2022).

python -m experiments.studies.flamby HEART_FOLDER BRCA_FOLDER

The first folder holds UCI's four processed.*.data files, and the second FLamby's brca.csv and
train_test_split.csv. Splits, models and rates are FLamby's, so nothing is tuned here.
"""

import csv
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor

import fedlab
from experiments.studies.study import FOLDER

Pair = tuple[Tensor, Tensor]
_SEEDS = range(42, 47)
_HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
_ADAM = "method=fedadam method.beta2=0.999 method.tau=1e-8"
_HEART = {
    "Pooled": "method=pooled train.optimizer=adam train.lr=0.001 rounds=50",
    "FedAvg": "method=fedavg train.lr=0.001 train.steps=100 rounds=15",
    "SCAFFOLD": "method=scaffold train.lr=0.001 train.steps=100 rounds=15",
    "FedAdam": f"{_ADAM} method.server_lr=0.01 train.lr=0.01 train.steps=100 rounds=15",
}
_BRCA = {
    "Pooled": "method=pooled train.optimizer=adam train.lr=0.1 rounds=30",
    "FedAvg": "method=fedavg train.lr=0.1 train.steps=100 rounds=5",
    "SCAFFOLD": "method=scaffold train.lr=0.01 train.steps=100 rounds=5",
    "FedAdam": f"{_ADAM} method.server_lr=0.1 train.lr=0.01 train.steps=100 rounds=5",
}


def heart(folder: Path) -> tuple[dict[str, Pair], dict[str, Pair]]:
    train, test = {}, {}
    for name in _HOSPITALS:
        table = np.genfromtxt(folder / f"processed.{name}.data", delimiter=",")
        table = np.delete(table, [10, 11, 12], 1)
        table = table[~np.isnan(table).any(1)]
        levels = [table[:, 2:3] == [2, 3, 4], table[:, 6:7] == [1, 2]]
        x = torch.tensor(np.hstack([np.delete(table[:, :-1], [2, 6], 1), *levels]))
        y = table[:, -1] > 0
        strata = y if min(y.sum(), (~y).sum()) > 2 else None
        rows = train_test_split(
            np.arange(len(y)), train_size=0.66, random_state=43, stratify=strata
        )
        train[name], test[name] = ((x[own], torch.tensor(y[own]).long()) for own in rows)
    return train, test


def brca(folder: Path) -> tuple[dict[str, Pair], dict[str, Pair]]:
    def rows(name: str) -> list[list[str]]:
        return list(csv.reader((folder / name).read_text().splitlines()))[1:]

    patients = {name: list(map(float, cells)) for name, *cells in rows("brca.csv")}
    splits: dict[str, dict[str, Pair]] = {"train": {}, "test": {}}
    for fold in sorted({fold for _, _, fold in rows("train_test_split.csv")}):
        table = torch.tensor(
            [patients[n] for n, _, own in rows("train_test_split.csv") if own == fold]
        )
        split, region = fold.split("_")
        splits[split][region] = table[:, :-2], table[:, -2:]
    return splits["train"], splits["test"]


def standardised(sites: dict[str, Pair], by: dict[str, Pair] | None = None) -> dict[str, Pair]:
    """Scale each site by its own rows, or all of them by the rows of `by`."""
    scaled = {}
    for name, (x, y) in sites.items():
        rows = torch.cat([own for own, _ in by.values()]) if by else x
        scaled[name] = (x - rows.mean(0)) / (rows.std(0) + 1e-9), y
    return scaled


def cox_by_sample(risks: Tensor, targets: Tensor) -> Tensor:
    """FLamby divides by the batch's size, where fedlab's own loss divides by its events."""
    risks, (events, times) = risks[:, 0], targets.T
    at_risk = risks.expand(len(risks), -1).masked_fill(times < times[:, None], -torch.inf)
    return ((at_risk.logsumexp(1) - risks) * events).mean()


def row(name: str, keys: str, score: str, **objects: Any) -> None:
    scores = []
    for seed in _SEEDS:
        own = f"{keys} seed={seed} eval.every=0 checkpoint.every=0 workers=1".split()
        out = f"out={FOLDER / 'flamby' / name / str(seed)}"
        scores.append(fedlab.run(*own, out, quiet=True, **objects).metrics[score])
    print(f"| {name} | {np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f} |", flush=True)


def main(heart_folder: Path, brca_folder: Path) -> None:
    train, test = heart(heart_folder)
    for name, keys in _HEART.items():
        data = standardised(train, train if name == "Pooled" else None)
        objects = {"data": data, "test": standardised(test, train)}
        row(
            f"Heart, {name}",
            f"{keys} train.batch_size=4",
            "accuracy",
            model=lambda: torch.nn.Linear(13, 1),
            **objects,
        )
    for epsilon in (0.1, 1, 5, 10):
        private = f"privacy=records privacy.epsilon={epsilon} privacy.clip=1.1 privacy.delta=1e-4"
        private += " privacy.seeded=true data.task=classification data.classes=2"
        row(
            f"Heart, epsilon {epsilon}",
            f"{_HEART['FedAvg']} train.batch_size=4 {private}",
            "accuracy",
            model=lambda: torch.nn.Linear(13, 1),
            data=standardised(train),
            test=standardised(test, train),
        )
    train, test = brca(brca_folder)
    shared = "model=linear data.task=survival"
    for name, keys in _BRCA.items():
        row(
            f"BRCA, {name}",
            f"{shared} {keys} train.batch_size=8",
            "c_index",
            data=train,
            test=test,
            loss=cox_by_sample,
        )
    for method in ("pooled", "fedavg"):
        objects = {"data": standardised(train, train), "test": standardised(test, train)}
        row(
            f"BRCA, standardised, {method} with defaults",
            f"{shared} method={method}",
            "c_index",
            **objects,
        )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
