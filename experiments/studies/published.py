"""Two published tables, in their own settings. Nothing is tuned. See docs/methods/baselines.md.

python -m experiments.studies.published niid-bench|pfllib [METHOD ...]
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from experiments.studies.study import FOLDER, run_or_resume
from fedlab.core.workers import available_cores
from fedlab.data.public import FashionMnist

_HERE = Path(__file__).parent
_PARTITION = FOLDER / "pfllib" / "fashion_mnist.npz"
_SETTINGS = {
    "niid-bench": (
        "data=fashion_mnist partition=dirichlet partition.min_size=10 clients=10 rounds=50 "
        f"model=custom model.factory={_HERE / 'lenet.py'}:build train.epochs=10 "
        "train.batch_size=64 train.lr=0.01 train.momentum=0.9 train.weight_decay=0.00001 "
        "eval.every=1"
    ),
    "pfllib": (
        f"data=file data.path={_PARTITION} model=custom "
        f"model.factory={_HERE / 'paper_models.py'}:pfllib train.batch_size=10 train.lr=0.005 "
        "eval.every=5"
    ),
}
_METHODS = {
    "niid-bench": {"fedavg": "", "fedprox": "", "scaffold": "", "fednova": ""},
    "pfllib": {  # each for 5 to 30 core-minutes
        "fedper": "rounds=60",
        "fedrep": "rounds=60 method.head_epochs=1",
        "ditto": "rounds=100",
        "fedproto": "rounds=130",
        "fedala": "rounds=70",
        "fedbabu": "rounds=60 eval.every=0",  # each scoring trains for ten epochs
        "local": "rounds=30",
    },
}


def pfllib_partition(labels: NDArray[np.int64], clients: int = 20) -> list[list[NDArray[Any]]]:
    """Return each client's training and test rows, as PFLlib draws them at Dirichlet 0.1.

    A client that holds the average number of rows gets no share of further classes. The draw is
    repeated until each has 40 rows. The generator is NumPy's old one, with PFLlib's seed.
    """
    rng, owners = np.random.RandomState(1), np.full(len(labels), -1)
    order = np.arange(0)
    while np.bincount(owners[order], minlength=clients).min() < 40:
        order = np.arange(0)
        for label in np.unique(labels):
            rows = rng.permutation(np.flatnonzero(labels == label))
            has_room = np.bincount(owners[order], minlength=clients) < len(labels) / clients
            shares = rng.dirichlet(np.full(clients, 0.1)) * has_room
            ends = (np.cumsum(shares / shares.sum()) * len(rows)).astype(int)[:-1]
            owners[rows] = np.searchsorted(ends, np.arange(len(rows)), side="right")
            order = np.concatenate([order, rows])
    held = (order[owners[order] == client] for client in range(clients))
    return [train_test_split(rows, train_size=0.75, random_state=rng) for rows in held]


def _write_partition() -> None:
    dataset = FashionMnist.source.load()
    assert dataset.test is not None
    x, y = (np.concatenate([getattr(dataset.train, n), getattr(dataset.test, n)]) for n in "xy")
    x, arrays = (x.reshape(-1, 1, 28, 28) / 127.5 - 1).astype(np.float32), dict[str, Any]()
    for suffix, parts in zip(("", "_test"), zip(*pfllib_partition(y))):
        rows, owners = np.concatenate(parts), np.repeat(range(len(parts)), list(map(len, parts)))
        arrays |= {f"x{suffix}": x[rows], f"y{suffix}": y[rows], f"client{suffix}": owners}
    _PARTITION.parent.mkdir(parents=True, exist_ok=True)
    np.savez(_PARTITION, **arrays)


def main(table: str, methods: list[str]) -> None:
    if table == "pfllib" and not _PARTITION.exists():
        _write_partition()
    keys = [f"{_SETTINGS[table]} method={m} {_METHODS[table][m]}".split() for m in methods]
    print("| Method | Best round | Last round |\n|---|---|---|")
    with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("spawn")) as pool:
        runs = pool.map(run_or_resume, keys, [FOLDER / table / method for method in methods])
        for method, run in zip(methods, runs):
            scores = (
                [100 * row["accuracy"] for row in run.history if "accuracy" in row] if run else []
            )
            cells = f"{max(scores):.2f} | {scores[-1]:.2f}" if scores else "diverged | "
            print(f"| `{method}` | {cells} |", flush=True)


if __name__ == "__main__":
    table, *chosen = sys.argv[1:] or [""]
    if table not in _METHODS or not set(chosen) <= _METHODS[table].keys():
        sys.exit(__doc__)
    main(table, chosen or list(_METHODS[table]))
