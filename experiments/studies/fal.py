"""The figures in docs/methods/fal.md.

python -m experiments.studies.fal [network] [linear]
python -m experiments.studies.fal radii MNIST.npz

The archive holds MNIST's bytes as x, y, x_test and y_test.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

import fedlab
from experiments.studies.outside_attack import foolbox_accuracy
from experiments.studies.study import FOLDER, Arm, Study, interval, read_images, run_or_resume
from fedlab.composing.federated import compose
from fedlab.config.files import read_config
from fedlab.core.workers import available_cores
from fedlab.rounds.federation import Federation

_SETTING = (
    "data=fashion_mnist data.max_train=8000 data.validation=0.25 clients=10 "
    "train.batch_size=100 attack.eps=0.1 attack.steps=3"
)
_BY_WEIGHTS = "method=fal_zo method.perturb=weights method.attack_estimator=jacobian"
_RATES = {"train.lr": (0.05, 0.1, 0.2, 0.4, 0.6, 0.9)}

STUDIES = {
    "network": Study(
        "fal-network",
        f"{_SETTING} model=mlp rounds=60",
        {
            "fal": Arm("method=fal", _RATES),
            "fedavg": Arm("method=fedavg", {"train.lr": (0.01, 0.02, 0.05, 0.1, 0.2, 0.4)}),
            "fal_moreau, sgd": Arm(
                "method=fal_moreau", {"train.lr": (0.2, 0.4, 0.6), "method.rho": (0.05, 0.225)}
            ),
            "fal_moreau, accurate": Arm(
                "method=fal_moreau method.solver=accurate method.inner_steps=30 rounds=12",
                {"train.lr": (0.1, 0.2), "method.rho": (0.05, 0.225)},
            ),
            "fal_zo": Arm("method=fal_zo", {"train.lr": (0.1, 0.2, 0.4)}),
            "fal_zo, weights": Arm(
                f"{_BY_WEIGHTS} method.directions=20",
                {"train.lr": (0.01, 0.03, 0.06)},
            ),
        },
        "robust_accuracy",
        ("accuracy", "total_queries"),
        tuning_seeds=(100,),
    ),
    "linear": Study(
        "fal-linear",
        f"{_SETTING} model=linear data.pool=2 rounds=60",
        {
            "fal": Arm("method=fal", _RATES),
            "fal_zo": Arm(f"{_BY_WEIGHTS} method.directions=1000", {"train.lr": (0.15, 0.2, 0.3)}),
        },
        "robust_accuracy",
        ("accuracy", "total_queries"),
        tuning_seeds=(100,),
    ),
}


# The authors' setting, with a tenth of their clients.
_AUTHORS = (
    "data=file partition=iid clients=10 data.max_train=6000 data.max_test=3000 fraction=0.5 "
    f"model=custom model.factory={Path(__file__).with_name('paper_models.py')}:small rounds=20 "
    "train.epochs=5 train.batch_size=10 train.lr=0.01 train.momentum=0.5 attack.steps=10 "
    "attack.warmup=10 eval.attack=null"
)
_RADII = (0, 0.1, 0.2, 0.3)
_ACROSS_RADII = {
    "fal": "",
    "fal_moreau": "",
    # Its rate was chosen on the validation images of another seed.
    "fal_zo": "method.attack_estimator=random train.epochs=1 train.lr=0.05",
}


def across_radii(mnist: Path) -> None:
    (scaled := FOLDER.absolute() / "fal-radii" / "mnist.npz").parent.mkdir(
        parents=True, exist_ok=True
    )
    np.savez(scaled, **read_images(mnist))
    jobs = [(method, eps) for method in _ACROSS_RADII for eps in _RADII][::-1]
    with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("spawn")) as pool:
        rows = list(pool.map(partial(_gaps, scaled), *zip(*jobs)))
    print("| Method | Radius | Clean | Robust | Gap, like for like | Gap, the authors' way |")
    print("|---" * 6 + "|", *rows[::-1], sep="\n")


def _gaps(mnist: Path, method: str, eps: float) -> str:
    torch.set_num_threads(1)
    own = f"method={method} attack.eps={eps} {_ACROSS_RADII[method]}"
    keys = [*_AUTHORS.split(), *own.split(), f"data.path={mnist}"]
    if not (run := run_or_resume(keys, FOLDER / "fal-radii" / f"{method} {eps}")):
        return f"| `{method}` | {eps} | diverged | | | |"
    clean, robust = by_foolbox(run, "train", 0), by_foolbox(run, "train")
    tested = by_foolbox(run)
    cells = run.metrics["accuracy"], tested, robust - tested, clean - tested
    return f"| `{method}` | {eps} | " + " | ".join(f"{100 * cell:.1f}" for cell in cells) + " |"


def by_foolbox(run: fedlab.Result, split: str = "test", eps: float | None = None) -> float:
    """The saved model's accuracy under an attack, by default at the radius of its training."""
    federation = Federation.assemble(compose([], read_config(run.folder / "config.yaml")))
    module = deepcopy(federation.setup.architectures[0].module)
    module.load_state_dict(load_file(run.folder / "model.safetensors"))
    shards, attack = federation.data.splits[split], federation.setup.config.attack
    assert isinstance(attack.eps, float)
    if not (eps := attack.eps if eps is None else eps):
        return float((module.eval()(shards.x).argmax(1) == shards.y).double().mean())
    return foolbox_accuracy(module, shards.x, shards.y, attack.norm, eps)


def main(names: list[str]) -> None:
    if len(names) == 2 and names[0] == "radii":
        across_radii(Path(names[1]))
        return
    if unknown := set(names) - set(STUDIES):
        sys.exit(f"There is no study {unknown.pop()}. The studies are {', '.join(STUDIES)}.")
    for name in names or STUDIES:
        for arm, runs in STUDIES[name].execute().items():
            theirs = [by_foolbox(run) for run in runs]
            gap = max(abs(run.metrics["robust_accuracy"] - t) for run, t in zip(runs, theirs))
            print(f"Foolbox on {arm}: {interval(theirs)}, within {100 * gap:.2f} of ours")


if __name__ == "__main__":
    main(sys.argv[1:])
