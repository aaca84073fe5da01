"""The figures in docs/fine-tuning.md.

python -m experiments.studies.fine_tuning news AG_NEWS_TEST.csv
python -m experiments.studies.fine_tuning flan FLAN_FOLDER

The folder holds FedDPA's local_training_N.json and test.jsonl. A study that was stopped goes on.
"""

import sys
from pathlib import Path

import numpy as np

import fedlab
from experiments.studies.study import FOLDER, Arm, Study, interval, run_or_resume

_NEWS = (
    "data=file data.columns=[topic,title,lead] data.text=[title,lead] data.label=topic "
    "partition=dirichlet partition.alpha=0.3 clients=10 rounds=10 model=pretrained "
    "model.source=sentence-transformers/all-MiniLM-L6-v2 model.precision=bfloat16"
)
_NEWS_ROWS, _NEWS_STEPS = 6000, 7
_FLAN = (
    "data=file data.prompt=instruction data.completion=output data.client=task data.max_test=160 "
    "model=pretrained model.source=HuggingFaceTB/SmolLM2-135M-Instruct model.precision=bfloat16 "
    "model.targets=[q_proj,v_proj] model.new_tokens=48 train.batch_size=4 checkpoint.every=1"
)
_FLAN_ROUNDS, _FLAN_STEPS, _FLAN_CLIENTS = 5, 3, 8


def news(path: str) -> None:
    """Every arm sees as many samples. To save time, rates are tuned on the texts' beginnings."""
    rows = Path(path).read_bytes().splitlines(keepends=True)
    (folder := FOLDER / "news").mkdir(parents=True, exist_ok=True)
    (folder / "train.csv").write_bytes(b"".join(rows[:_NEWS_ROWS]))
    (folder / "test.csv").write_bytes(b"".join(rows[_NEWS_ROWS:]))
    steps = {"fedavg": _NEWS_STEPS, "pooled": 10 * _NEWS_STEPS, "local": _NEWS_STEPS}
    rates = {"train.lr": (0.001, 0.003)}
    finals = Study(
        "news",
        f"{_NEWS} data.path={folder / 'train.csv'} data.test_file={folder / 'test.csv'}",
        {name: Arm(f"method={name} train.steps={n}", rates) for name, n in steps.items()},
        metric="accuracy",
        also_shown=("baseline_accuracy", "bytes_up"),
        tuning_seeds=(100,),
        tuning_keys="data.validation=0.1 model.length=16",
        seeds=range(3),
    ).execute()
    # A run scores a local model on its client's own mix of topics, which is an easier test.
    topics = [row.decode().split(",")[0].strip('"') for row in rows[_NEWS_ROWS:]]
    everyones = [
        float(np.mean([_accuracy(run, c["name"], topics) for c in run.summary["clients"]]))
        for run in finals["local"]
    ]
    gaps = [own - run.metrics["accuracy"] for own, run in zip(everyones, finals["fedavg"])]
    print(f"local on all test rows: {interval(everyones)}, or {interval(gaps, '+')} from fedavg")


def _accuracy(run: fedlab.Result, client: str, topics: list[str]) -> float:
    said = fedlab.predict(run.folder, FOLDER / "news" / "test.csv", client=client)
    return float((said.values == topics).mean())


def flan(folder: str) -> None:
    rounds, steps = f"rounds={_FLAN_ROUNDS}", f"train.steps={_FLAN_STEPS}"
    methods = ("local", "fedavg", "ffa_lora", "fedex_lora", "fedsa_lora")
    arms = {
        "base": "method=pooled train.lr=0 train.steps=1 rounds=1",
        "pooled": f"method=pooled {rounds} train.steps={_FLAN_CLIENTS * _FLAN_STEPS}",
        **{method: f"method={method} {rounds} {steps}" for method in methods},
        "flex_lora": f"method=flex_lora model.lora=[4,8,12,8] {rounds} {steps}",
    }
    paths = f"data.path={folder}", f"data.test_file={folder}/test.jsonl"
    scores = ("perplexity", "exact_match", "rouge_l", "baseline_exact_match", "baseline_rouge_l")
    print(f"| Method | {' | '.join(scores)} | MB up | MB down |\n{'|---' * (len(scores) + 3)}|")
    for arm, keys in arms.items():
        result = run_or_resume([*f"{_FLAN} {keys}".split(), *paths], FOLDER / "flan" / arm)
        if result is None:
            sys.exit(f"{arm} diverged.")
        cells = [f"{result.metrics[name]:.3f}" for name in scores]
        cells += [f"{result.summary[key] / 1e6:,.0f}" for key in ("bytes_up", "bytes_down")]
        print(f"| {arm} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    _studies = {each.__name__: each for each in (news, flan)}
    if len(sys.argv) != 3 or sys.argv[1] not in _studies:
        sys.exit(__doc__)
    _studies[sys.argv[1]](sys.argv[2])
