"""The figures in docs/methods/rfl.md.

python -m experiments.studies.rfl
"""

from experiments.studies.study import Arm, Study

_SETTING = (
    "data=fashion_mnist data.pool=2 data.max_train=3600 data.validation=0.8 clients=12 "
    "partition=classes model=mixed train.batch_size=20"
)

STUDIES = [
    Study(
        f"rfl-{rounds}-rounds",
        f"{_SETTING} rounds={rounds}",
        {
            "local": Arm("method=local", {"train.lr": (0.05, 0.08, 0.12, 0.16, 0.2, 0.3)}),
            "rfl": Arm("method=rfl", {"train.lr": (0.08, 0.12, 0.16), "method.weight": (0.5, 1)}),
        },
        "client_accuracy",
        ("bytes_up", "bytes_down", "rule_length", "rule_coverage"),
        tuning_seeds=(100, 101, 102),
    )
    for rounds in (100, 25)
]

if __name__ == "__main__":
    for study in STUDIES:
        study.carry_out()
