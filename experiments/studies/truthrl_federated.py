"""The tables on federated GRPO in docs/methods/truthrl.md.

python -m experiments.studies.truthrl_federated

Four clients share a planted task's training questions. Every arm takes the same steps in all, and
its rate is chosen on a task of another seed. The scores are the libraries', on the merged model.
"""

import csv
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch

from centralized import diverse_failure, truthrl
from centralized.training import Policy
from centralized.truthrl.judges import ExactJudge
from experiments.recipes.diverse_failure.planted import PlantedMisconception
from experiments.recipes.truthrl.planted import PlantedKnowledge
from experiments.studies.study import FOLDER, run_or_resume
from fedlab.core.intervals import estimate

_CLIENTS, _ROUNDS, _STEPS = 4, 15, 2  # the steps of a client in a round
_RATES, _TUNING_SEED, _SEEDS = (0.001, 0.003, 0.01, 0.03), 100, range(3)
_KEYS = (
    "method=truthrl_federated data=file data.prompt=question data.completion=answer "
    "data.client=site data.group=none train.batch_size=15 model.new_tokens=3 model.length=12 "
    "model.pass_tokens=4096"
)
Pairs = Sequence[tuple[str, str]]


@cache
def _task(kind: Any, seed: int) -> tuple[Path, Pairs, Pairs]:
    """Save the task's first model, and return its folder with the training and test questions."""
    task, folder = kind(seed), FOLDER.absolute() / "truthrl-federated" / f"{kind.__name__} {seed}"
    if not (folder / "start").exists():
        task.start().save(folder / "start")
    train, test = (
        [(q.text, q.answers[0]) if kind is PlantedKnowledge else tuple(q[:2]) for q in side]
        for side in (task.train, task.test)
    )
    return folder, train, test


def _trained(kind: Any, seed: int, arm: str, keys: str) -> list[Policy]:
    """Return the arm's model, or under local training each client's."""
    folder, train, test = _task(kind, seed)
    shares = np.array_split(np.arange(len(train)), _CLIENTS)
    runs: Any = {
        "federated": [dict(enumerate(shares))],
        "pooled": [{0: np.concatenate(shares)}],
        "local": [{0: own} for own in shares],
    }[arm]
    policies = []
    for number, sites in enumerate(runs):
        rows = [(*train[row], f"site{site}") for site, own in sites.items() for row in own]
        files: dict[str, Any] = {
            "path": rows,
            "test_file": [(*pair, "site0") for pair in test[:10]],
        }
        own = [*_KEYS.split(), *keys.split(), f"seed={seed}", f"model.source={folder / 'start'}"]
        for key, content in files.items():
            with (path := folder / f"{arm}-{number}-{key}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([("question", "answer", "site"), *content])
            own.append(f"data.{key}={path}")
        own += [f"rounds={_ROUNDS}", f"train.steps={_STEPS * (_CLIENTS if arm == 'pooled' else 1)}"]
        run = run_or_resume(own, folder / f"{arm}-{number} {keys}")
        assert run is not None
        policy = Policy(str(folder / "start"))
        policy.model = peft.PeftModel.from_pretrained(policy.model, run.folder / "adapter")
        policy.model = policy.model.merge_and_unload()
        policies.append(policy)
    return policies


def _truthfulness(seed: int, arm: str, rate: float) -> Any:
    """Return it on all clients' questions, and on questions that nobody trained on."""
    folder, *sides = _task(PlantedKnowledge, seed)
    options: dict[str, Any] = {"samples": 16, "temperature": 1, "instruction": "", "max_tokens": 3}
    options |= {"batch_size": 2048, "progress": False}

    def score(policy: Policy, pairs: Pairs) -> float:
        data = [{"question": question, "answers": [answer]} for question, answer in pairs]
        return truthrl.evaluate(policy, data, ExactJudge(), **options).truthfulness

    if arm == "start":
        policies = [Policy(str(folder / "start"))]
    else:
        policies = _trained(PlantedKnowledge, seed, arm, f"train.lr={rate}")
    return np.mean([[score(policy, pairs) for pairs in sides] for policy in policies], 0)


def _diversity(seed: int, alpha: float) -> list[float]:
    keys = f"method.reward=diverse_failure method.alpha={alpha} train.lr=0.003"
    (policy,) = _trained(PlantedMisconception, seed, "federated", keys)
    data = [{"question": q, "answer": a} for q, a in _task(PlantedMisconception, seed)[2]]
    options: dict[str, Any] = {"samples": 128, "max_tokens": 3, "batch_size": 2048}
    found = diverse_failure.evaluate(policy, data, instruction="", **options)
    return [found.pass_at_1, found.majority, found.collision]


def _row(name: str, values: Any, form: str = ".3f") -> None:
    print(f"| {name} | " + " | ".join(estimate(own, form) for own in values.T) + " |", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    found = {}
    for arm in ("federated", "pooled", "local", "start"):
        tried = {r: _truthfulness(_TUNING_SEED, arm, r)[0] for r in _RATES * (arm != "start")}
        rate = max(tried, key=tried.__getitem__, default=0)
        found[arm] = np.array([_truthfulness(seed, arm, rate) for seed in _SEEDS])
        _row(f"{arm} | {rate}", found[arm])
    for arm in ("pooled", "local"):
        _row(f"federated minus {arm} |", found["federated"] - found[arm], "+.3f")
    ours, plain = (np.array([_diversity(seed, alpha) for seed in _SEEDS]) for alpha in (1, 0))
    _row("alpha 1", ours)
    _row("alpha 0", plain)
    _row("The difference", ours - plain, "+.3f")


if __name__ == "__main__":
    main()
