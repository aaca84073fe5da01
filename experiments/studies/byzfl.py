"""Our attackers and defences beside ByzFL's (Gonzalez et al., 2025). See docs/robustness.md.

pip install --no-deps byzfl
python -m experiments.studies.byzfl rules
python -m experiments.studies.byzfl table MNIST.npz

The archive holds MNIST's bytes as x, y, x_test and y_test.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import numpy as np
import torch

from experiments.claims.defences import rule_of
from experiments.studies.study import FOLDER, read_images, run_or_resume
from fedlab.core.workers import available_cores
from fedlab.pieces.faults import drawn_clients

_HONEST, _RATE = 10, 0.1
_CELLS = ((1.0, 4), (0.66, 2), (0.33, 3), (0.0, 1))  # the share dealt at random, and the attackers
_ATTACKS = ("ipm faults.epsilon=1", "adaptive_ipm", "adaptive_alie")  # the first flips the sign
_SETTING = (
    f"data=file model=custom model.factory={Path(__file__).with_name('paper_models.py')}:byzfl "
    f"augment.mean=0.1307 augment.std=0.3081 rounds=800 train.steps=1 train.batch_size=25 "
    f"train.lr={_RATE} train.weight_decay=0.0001 train.client_momentum=0.9 "
    f"aggregator=trimmed_mean aggregator.clip={2 * _RATE} data.max_test=5000"
)


def rules() -> None:
    """Print the largest difference from ByzFL's result, over random inputs."""
    if not (spec := find_spec("byzfl")):
        sys.exit(__doc__)
    sys.modules["byzfl"] = module_from_spec(spec)  # without its __init__, which needs torchvision
    theirs, before = (import_module(f"byzfl.aggregators.{n}aggregators") for n in ("", "pre"))
    n, f = 13, 3
    pairs = {
        "median": lambda x: theirs.Median()(x),
        "trimmed_mean aggregator.trim=0.25": lambda x: theirs.TrMean(f)(x),
        f"krum aggregator.faulty={f - 1}": lambda x: theirs.Krum(f)(x),
        f"krum aggregator.faulty={f - 1} aggregator.keep={n - f}": lambda x: theirs.MultiKrum(f)(x),
        "geometric_median aggregator.steps=3 aggregator.smoothing=0.1": (
            lambda x: theirs.GeometricMedian()(x)
        ),
        "centered_clipping aggregator.radius=2": lambda x: theirs.CenteredClipping(L=3, tau=2.0)(x),
        f"median aggregator.clip=2 aggregator.nnm={f}": (
            lambda x: theirs.Median()(before.NNM(f)(before.Clipping(2.0)(x)))
        ),
    }
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((n, 20)) * rng.lognormal(-1, 1, (n, 1)) for _ in range(200)]
    for keys, function in pairs.items():
        ours = (rule_of(keys).defended(x, 0 * x[0]) for x in map(torch.from_numpy, inputs))
        gap = max(np.abs(a.numpy() - function(x.copy())).max() for a, x in zip(ours, inputs))
        print(f"{keys}: {gap:.0e}")


def _dealt(mnist: Path, share: float, attackers: int) -> Path:
    """Write the honest clients' data, of which all but `share` is sorted by label.

    An attacker gets one image, without which it would not count.
    """
    arrays, rng = read_images(mnist), np.random.default_rng(0)
    mixed, rest = np.split(rng.permutation(len(y := arrays["y"])), [int(share * len(y))])
    faulty, clients = drawn_clients(0, _HONEST + attackers, attackers), np.empty(len(y), int)
    honest = np.delete(np.arange(_HONEST + attackers), faulty)
    for rows in (mixed, rest[np.argsort(y[rest], kind="stable")]):
        clients[rows] = honest[np.arange(len(rows)) * _HONEST // max(1, len(rows))]
    clients[:attackers] = faulty
    (path := FOLDER / "byzfl" / f"{share}-{attackers}.npz").parent.mkdir(
        parents=True, exist_ok=True
    )
    np.savez(path, **arrays, client=clients)
    return path


def table(mnist: Path) -> None:
    jobs = []
    for share, f in _CELLS:
        own = f"data.path={_dealt(mnist, share, f)} faults.clients={f} aggregator.nnm={f}"
        own += f" aggregator.trim={(f + 0.5) / (_HONEST + f):.3f}"
        for attack in _ATTACKS:
            keys = f"{_SETTING} {own} faults.kind={attack}".split()
            jobs.append((keys, FOLDER / "byzfl" / f"{share}-{f}-{attack.split()[0]}"))
    print("| Share at random | Attackers | Sign flip | IPM | ALIE |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("spawn")) as pool:
        runs = pool.map(run_or_resume, *zip(*jobs))
        for share, f in _CELLS:
            scores = (run.metrics["accuracy"] if run else 0 for _, run in zip(_ATTACKS, runs))
            print(f"| {share} | {f} |", *(f"{100 * each:.1f} |" for each in scores), flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["rules"]:
            rules()
        case ["table", path]:
            table(Path(path))
        case _:
            sys.exit(__doc__)
