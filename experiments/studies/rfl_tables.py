"""The figures on tables in docs/methods/rfl.md.

python -m experiments.studies.rfl_tables letters LETTER_RECOGNITION.data
python -m experiments.studies.rfl_tables heart HEART_FOLDER

The letters have a header, and the folder has UCI's four processed.*.data files.
"""

import itertools
import re
import sys
from pathlib import Path

import fedlab
from experiments.studies.study import FOLDER, Arm, Study, run_or_resume

_LETTERS = (
    "data=file data.label=letter data.max_train=8000 data.validation=0.8 clients=20 "
    "partition=classes partition.per_client=8 model=mlp train.batch_size=20 rounds=100"
)
_LETTERS_TRAIN = 16_000  # the usual split: the last 4,000 rows are the test set
_OWN = {"train.lr": (0.05, 0.15, 0.45), "train.weight_decay": (0, 0.001, 0.003, 0.01)}
_PREDICT = {"method.predict": ("prototype", "both")}
_ARMS = {
    "local": Arm("method=local", _OWN),
    "fedproto": Arm(
        "method=fedproto", {"train.lr": (0.05, 0.15, 0.45), "method.weight": (0.3, 1.5), **_PREDICT}
    ),
    "fedtgp": Arm(
        "method=fedtgp method.predict=both",
        {"train.lr": (0.03, 0.1, 0.3), "method.weight": (0.3, 3)},
    ),
    "fml": Arm(
        "method=fml", {"train.lr": (0.05, 0.15, 0.45), "method.alpha": (0.2, 0.4, 0.6, 0.8)}
    ),
    "rfl, features": Arm(
        "method=rfl method.form=features",
        {"train.lr": (0.05, 0.15, 0.45), "method.weight": (0.3, 1), "method.vote": (1, 3)},
    ),
    "rfl": Arm("method=rfl", tuned_as="local"),
    "rfl, rules alone": Arm("method=rfl method.share=1", tuned_as="local"),
    "rfl, permuted rules": Arm("method=rfl method.ablation=permuted", tuned_as="local"),
    "rfl, exact counts": Arm("method=rfl method.min_rows=1", tuned_as="local"),
}
_COLUMNS = "age sex chest_pain blood_pressure cholesterol high_sugar ecg heart_rate angina "
_COLUMNS += "st_depression slope vessels thallium disease"
_PAINS = {1: "typical", 2: "atypical", 3: "non-anginal", 4: "asymptomatic"}
_HEART = "data=file data.label=disease data.validation=0.2 model=mlp rounds=30"
_HEART_ARMS = (
    *("method=local", "method=rfl", "method=rfl method.share=1", "method=fedproto"),
    *("method=fedavg", "method=pooled"),
)


def letters(path: str) -> None:
    header, *rows = Path(path).read_bytes().splitlines(keepends=True)
    (folder := FOLDER / "rfl-letters").mkdir(parents=True, exist_ok=True)
    for name, own in (("train", rows[:_LETTERS_TRAIN]), ("test", rows[_LETTERS_TRAIN:])):
        (folder / f"{name}.csv").write_bytes(b"".join([header, *own]))
    Study(
        folder.name,
        f"{_LETTERS} data.path={folder / 'train.csv'} data.test_file={folder / 'test.csv'}",
        _ARMS,
        "client_accuracy",
        ("loss", "bytes_up", "bytes_down"),
        tuning_seeds=(100,),
        also_paired_with=("rfl",),
        seeds=range(200, 210),
    ).execute()


def hospitals(source: str) -> Path:
    """Name the columns and the pains, and call every grade of disease ill."""
    (folder := FOLDER / "rfl-heart" / "data").mkdir(parents=True, exist_ok=True)
    for file in sorted(Path(source).glob("processed.*.data")):
        lines = [_COLUMNS.split()]
        for cells in (line.split(",") for line in file.read_text().split()):
            cells[2] = _PAINS[int(float(cells[2]))]
            cells[3:5] = (re.sub(r"^0$", "?", cell) for cell in cells[3:5])  # 0 is not measured
            lines.append([*cells[:-1], "ill" if float(cells[-1]) else "healthy"])
        text = "\n".join(map(",".join, lines))
        (folder / f"{file.name.split('.')[1]}.csv").write_text(text + "\n")
    return folder


def heart(source: str) -> None:
    """Each seed has its own split, and chooses its own rate."""
    data, runs = hospitals(source), FOLDER / "rfl-heart" / "runs"
    for arm, rate, seed in itertools.product(_HEART_ARMS, (0.01, 0.03, 0.1), range(200, 210)):
        keys = [*arm.split(), f"train.lr={rate}", f"seed={seed}"]
        run_or_resume([*_HEART.split(), f"data.path={data}", *keys], runs / " ".join(keys))
    for metric in ("accuracy", "loss"):
        table = fedlab.compare(
            runs, select="val_loss", tune=["train.lr"], metric=metric, out=runs.parent / metric
        )
        print(table.markdown)


if __name__ == "__main__":
    _studies = {each.__name__: each for each in (letters, heart)}
    if len(sys.argv) != 3 or sys.argv[1] not in _studies:
        sys.exit(__doc__)
    _studies[sys.argv[1]](sys.argv[2])
