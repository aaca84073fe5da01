"""The figures in docs/methods/rfl.md.

python -m experiments.studies.rfl [classes] [dirichlet] [duel-classes] [duel-dirichlet] [cnns]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fedlab
from experiments.studies.study import FOLDER, Arm, Study
from fedlab.core.intervals import half_width

_SETTING = (
    "data=fashion_mnist data.pool=2 data.max_train=3600 data.validation=0.8 clients=12 "
    "model=mixed train.batch_size=20 rounds=100 eval.every=10"
)
_RATES = (0.08, 0.12, 0.16)
_ARMS = {
    "local": Arm("method=local", {"train.lr": (0.05, *_RATES, 0.2, 0.3)}),
    "fedproto": Arm(
        "method=fedproto method.predict=both", {"train.lr": _RATES, "method.weight": (0.2, 1)}
    ),
    "fml": Arm("method=fml", {"train.lr": (0.12, 0.2, 0.3), "method.alpha": (0.5, 0.8)}),
    "rfl": Arm("method=rfl", {"train.lr": _RATES, "method.weight": (0.5, 1)}),
    "rfl, head alone": Arm("method=rfl method.vote=0", tuned_as="rfl"),
    # Without the vote, through which wrong rules would spoil a prediction whatever was learnt.
    "head alone, random rules": Arm(
        "method=rfl method.vote=0 method.ablation=random_rules", tuned_as="rfl"
    ),
    "head alone, no gating": Arm(
        "method=rfl method.vote=0 method.ablation=no_gating", tuned_as="rfl"
    ),
}
STUDIES = {
    skew: Study(
        f"rfl-{skew}",
        f"{_SETTING} partition={skew}",
        _ARMS,
        "client_accuracy",
        ("bytes_up", "bytes_down"),
        tuning_seeds=(100, 101),
        tuning_window=3,
        also_paired_with=("rfl",),
    )
    for skew in ("classes", "dirichlet")
}
# Five seeds cannot tell these apart. FedProto gets twice the settings, because RFL's defaults
# were developed on this task.
_DUEL = {
    "fedproto": Arm(
        "method=fedproto", {**_ARMS["fedproto"].grid, "method.predict": ("prototype", "both")}
    ),
    "rfl": _ARMS["rfl"],
    "local": _ARMS["local"],
}
DUELS = {
    f"duel-{skew}": replace(
        study, name=f"rfl-duel-{skew}", arms=_DUEL, also_paired_with=("local",), seeds=range(20, 40)
    )
    for skew, study in STUDIES.items()
}
_EIGHT = ",".join(
    f'{{name:custom,factory:"{Path(__file__).with_name("paper_models.py")}:cnn{number}"}}'
    for number in range(1, 9)
)
_SLOWER = {"train.lr": (0.04, 0.08, 0.12)}
CNNS = Study(
    "rfl-cnns",
    "data=fashion_mnist data.max_train=5000 data.validation=0.6 clients=20 partition=dirichlet "
    f"partition.alpha=0.1 partition.min_size=50 model=mixed model.members=[{_EIGHT}] "
    "train.batch_size=10 rounds=30",
    {
        "local": Arm("method=local", {"train.lr": (0.02, 0.04, 0.06, 0.08, 0.12, 0.16)}),
        "fedgh": Arm("method=fedgh", _SLOWER | {"method.server_lr": (0.01, 0.1)}),
        "fedproto": Arm(
            "method=fedproto method.predict=both", _SLOWER | {"method.weight": (1, 10)}
        ),
        "fedtgp": Arm("method=fedtgp method.predict=both", _SLOWER | {"method.weight": (1, 10)}),
        "fml": Arm("method=fml", _SLOWER | {"method.alpha": (0.5, 0.8)}),
        "rfl": Arm(
            "method=rfl method.rules=512 method.per_class=32", _SLOWER | {"method.weight": (0.3, 1)}
        ),
    },
    "accuracy",
    ("bytes_up", "bytes_down"),
    tuning_seeds=(100,),
    tuning_window=2,
    tuning_keys="eval.every=6",
    also_paired_with=("rfl",),
    seeds=range(5, 10),
)


def plot(finals: dict[str, dict[str, list[fedlab.Result]]]) -> Figure:
    """Accuracy against the bytes sent so far. `local` sends none, so it is a line at its end."""
    figure = Figure(figsize=(5.5 * len(finals), 3.8), layout="tight")
    for axes, (skew, arms) in zip(
        figure.subplots(1, len(finals), squeeze=False)[0], finals.items()
    ):
        local = np.mean([100 * run.metrics["client_accuracy"] for run in arms["local"]])
        axes.axhline(float(local), color="k", ls="--", label="local, last round")
        for arm in ("fedproto", "fml", "rfl"):
            rows = [run.history for run in arms[arm]]
            sent = np.cumsum([[r["bytes_up"] + r["bytes_down"] for r in each] for each in rows], 1)
            scored = [index for index, row in enumerate(rows[0]) if "client_accuracy" in row]
            scores = 100 * np.array([[each[i]["client_accuracy"] for i in scored] for each in rows])
            x, y, spread = sent.mean(0)[scored], scores.mean(0), half_width(scores)
            axes.plot(x, y, ".-", label=arm)
            axes.fill_between(x, y - spread, y + spread, alpha=0.2)
        axes.set(
            xscale="log",
            xlabel="bytes sent, both ways",
            ylabel="client accuracy, %",
            title=f"partition={skew}",
        )
        axes.legend(loc="lower right")
    return figure


def main(names: list[str]) -> None:
    known = STUDIES | DUELS | {"cnns": CNNS}
    if unknown := set(names) - set(known):
        sys.exit(f"There is no study {unknown.pop()}. The studies are {', '.join(known)}.")
    finals = {name: known[name].execute() for name in names or STUDIES}
    if drawn := {name: arms for name, arms in finals.items() if name in STUDIES}:
        plot(drawn).savefig(FOLDER / "rfl.png")
        print(f"Picture: {FOLDER / 'rfl.png'}")


if __name__ == "__main__":
    main(sys.argv[1:])
