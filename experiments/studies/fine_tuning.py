"""The figures in docs/fine-tuning.md.

python -m experiments.studies.fine_tuning news AG_NEWS_TEST.csv
python -m experiments.studies.fine_tuning flan FLAN_FOLDER

The folder holds FedDPA's local_training_N.json and test.jsonl. A study that was stopped goes on.
"""

import sys
from collections.abc import Iterable

import numpy as np

import fedlab
from experiments.studies.study import FOLDER, interval, run_or_resume
from fedlab.core.workers import available_cores

_NEWS = (
    "data=file data.columns=[topic,title,lead] data.text=[title,lead] data.label=topic "
    "partition=dirichlet partition.alpha=0.3 clients=10 "
    "model=pretrained model.source=sentence-transformers/all-MiniLM-L6-v2"
)
_NEWS_ROUNDS, _NEWS_STEPS, _SEEDS = 12, 4, range(3)
_FLAN = (
    "data=file data.prompt=instruction data.completion=output data.client=task data.max_test=160 "
    "model=pretrained model.source=HuggingFaceTB/SmolLM2-135M-Instruct model.length=1024 "
    "model.targets=[q_proj,v_proj] model.new_tokens=48 train.batch_size=4"
)
_FLAN_ROUNDS, _FLAN_STEPS, _FLAN_CLIENTS = 4, 2, 8


def _run(study: str, arm: str, keys: str, *paths: str) -> fedlab.Result:
    keys += f" workers={available_cores()} checkpoint.every=1"
    if (result := run_or_resume([*keys.split(), *paths], FOLDER / study / arm)) is None:
        sys.exit(f"{arm} diverged.")
    return result


def news(path: str) -> None:
    """Every arm sees as many samples, with the default rate. Each local model is scored on its own
    client's test samples, which have its classes.
    """
    steps = {"fedavg": _NEWS_STEPS, "pooled": 10 * _NEWS_STEPS, "local": _NEWS_STEPS}
    scores = {method: list[float]() for method in steps}
    for seed in _SEEDS:
        for method, count in steps.items():
            keys = f"{_NEWS} method={method} rounds={_NEWS_ROUNDS} train.steps={count} seed={seed}"
            metrics = _run("news", f"{method} {seed}", keys, f"data.path={path}").metrics
            scores[method].append(metrics["accuracy"])
            print(method, seed, metrics, flush=True)
    for method, own in scores.items():
        gaps = np.subtract(own, scores["fedavg"]).tolist()
        _print_row([method, interval(own), interval(gaps, "+") * (method != "fedavg")])


def flan(folder: str) -> None:
    rounds, steps = f"rounds={_FLAN_ROUNDS}", f"train.steps={_FLAN_STEPS}"
    arms = {
        "base": "method=pooled train.lr=0 train.steps=1 rounds=1",
        "pooled": f"method=pooled {rounds} train.steps={_FLAN_CLIENTS * _FLAN_STEPS}",
        **{
            method: f"method={method} {rounds} {steps}"
            for method in ("local", "fedavg", "ffa_lora", "fedex_lora", "fedsa_lora")
        },
        "flex_lora": f"method=flex_lora model.lora=[4,8,12,8] {rounds} {steps}",
    }
    paths = f"data.path={folder}", f"data.test_file={folder}/test.jsonl"
    for arm, keys in arms.items():
        result = _run("flan", arm, f"{_FLAN} {keys}", *paths)
        names = ("perplexity", "exact_match", "rouge_l", "baseline_exact_match", "baseline_rouge_l")
        sent = (result.summary[key] / 1e6 for key in ("bytes_up", "bytes_down"))
        _print_row(
            [arm, *(f"{result.metrics[n]:.3f}" for n in names), *(f"{n:,.0f}" for n in sent)]
        )


def _print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    _studies = {each.__name__: each for each in (news, flan)}
    if len(sys.argv) != 3 or sys.argv[1] not in _studies:
        sys.exit(__doc__)
    _studies[sys.argv[1]](sys.argv[2])
