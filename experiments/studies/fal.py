"""The figures in docs/methods/fal.md.

python -m experiments.studies.fal [network] [linear]
"""

import sys
from copy import deepcopy

from safetensors.torch import load_file

import fedlab
from experiments.studies.outside_attack import foolbox_accuracy
from experiments.studies.study import Arm, Study, interval
from fedlab.composing.federated import compose
from fedlab.config.files import read_config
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


def by_foolbox(run: fedlab.Result) -> float:
    """The saved model's robust accuracy on the same test samples."""
    federation = Federation.assemble(compose([], read_config(run.folder / "config.yaml")))
    module = deepcopy(federation.setup.architectures[0].module)
    module.load_state_dict(load_file(run.folder / "model.safetensors"))
    test, attack = federation.data.splits["test"], federation.setup.config.attack
    assert isinstance(attack.eps, float)
    return foolbox_accuracy(module, test.x, test.y, attack.norm, attack.eps)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(STUDIES):
        sys.exit(f"There is no study {unknown.pop()}. The studies are {', '.join(STUDIES)}.")
    for name in names or STUDIES:
        for arm, runs in STUDIES[name].execute().items():
            theirs = [by_foolbox(run) for run in runs]
            gap = max(abs(run.metrics["robust_accuracy"] - t) for run, t in zip(runs, theirs))
            print(f"Foolbox on {arm}: {interval(theirs)}, within {100 * gap:.2f} of ours")


if __name__ == "__main__":
    main(sys.argv[1:])
