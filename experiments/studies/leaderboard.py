"""Every general method on one task, each tuned with the same effort. See docs/methods/baselines.md.

python -m experiments.studies.leaderboard
"""

import fedlab
from experiments.studies.study import FOLDER, Arm, Study

_SETTING = (
    "data=fashion_mnist data.pool=2 data.max_train=6000 data.validation=0.25 clients=20 "
    "partition=dirichlet partition.alpha=0.3 partition.min_size=40 model=mlp train.batch_size=32 "
    "rounds=40"
)
_THREE_RATES, _SIX_RATES = (0.05, 0.15, 0.45), (0.025, 0.05, 0.1, 0.2, 0.3, 0.45)
# Each method has six settings: six rates, or three with two values of its main key.
_MAIN_KEYS: dict[str, dict[str, dict[str, tuple[float, float]]]] = {
    "global": {
        "fedavg": {},
        "pooled": {},
        "fedprox": {"mu": (0.01, 0.1)},
        "scaffold": {},
        "fednova": {},
        "feddyn": {"alpha": (0.01, 0.1)},
        "moon": {"mu": (0.1, 1)},
        "qfedavg": {"q": (0.01, 0.1)},
        "fedavgm": {"momentum": (0.5, 0.9)},
        "fedadam": {"server_lr": (0.01, 0.03)},
        "fedyogi": {"server_lr": (0.01, 0.03)},
    },
    "personal": {
        "local": {},
        "finetune": {"tuning_epochs": (1, 5)},
        "fedper": {},
        "fedrep": {"head_epochs": (1, 5)},
        "fedbn": {},
        "fedbabu": {"tuning_epochs": (2, 10)},
        "per_fedavg": {"alpha": (0.03, 0.15)},
        "ditto": {"lam": (0.1, 1)},
        "pfedme": {"lam": (2, 15)},
        "apfl": {"alpha": (0.25, 0.75)},
        "fedala": {},
        "ifca": {"clusters": (2, 4)},
        "lg_fedavg": {},
        "fedgh": {"server_lr": (0.01, 0.1)},
        "fedproto": {"weight": (0.2, 1)},
        "fedtgp": {"weight": (0.2, 1)},
        "feddistill": {"weight": (0.2, 1)},
        "fml": {"alpha": (0.5, 0.8)},
        "fedkd": {},
        "rfl": {"weight": (0.2, 1)},
    },
}


def _arm(method: str, main: dict[str, tuple[float, float]]) -> Arm:
    grid: dict[str, tuple[float, ...]] = {"train.lr": _THREE_RATES if main else _SIX_RATES}
    grid |= {f"method.{key}": values for key, values in main.items()}
    return Arm(f"method={method}" + " model=mlp_bn" * (method == "fedbn"), grid)


STUDIES = [
    Study(
        f"leaderboard/{kind}",
        _SETTING,
        {method: _arm(method, main) for method, main in methods.items()},
        "accuracy",
        ("bytes_up", "bytes_down"),
        tuning_seeds=(100,),
        also_paired_with=("finetune",) * ("finetune" in methods),
        seeds=range(3),
    )
    for kind, methods in _MAIN_KEYS.items()
]

if __name__ == "__main__":
    for study in STUDIES:
        study.execute()
    finals, out = (FOLDER / study.name / "final" for study in STUDIES), FOLDER / "leaderboard"
    fedlab.compare(*finals, select="val_accuracy", columns="score,worst,traffic", out=out / "table")
