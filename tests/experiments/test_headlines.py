"""What the README says of the four federated methods, at small sizes and with no download.

Each baseline gets the best of its settings on the test samples, which can only favour it.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from experiments.claims.shared import configure
from experiments.studies import modular_experts, multitask
from fedlab.checking.stability import train
from fedlab.data.federated import FederatedData, shards_of

SEEDS = range(3)


def points(metric, keys, rate):
    """The last round's score in percent, as a mean over the seeds."""
    runs = (train(configure(f"{keys} train.lr={rate}", seed)) for seed in SEEDS)
    return 100 * np.mean([run.evaluate(run.setup.config.rounds)[0][metric] for run in runs])


def test_adversarial_learning_is_more_robust_than_tuned_fedavg_under_pgd_20():
    keys = "model=mlp clients=10 rounds=20 attack.eps=0.1 attack.steps=3 eval.attack.steps=20"
    fedavg = [points("robust_accuracy", f"method=fedavg {keys}", r) for r in (0.1, 0.4, 0.9, 1.5)]
    fal = points("robust_accuracy", f"method=fal {keys}", 0.4)
    assert fal > max(fedavg) + 3


def test_rfl_beats_local_training_at_its_rate_and_keeps_up_with_it_tuned():
    """The README's lead of 0.8 points over tuned local training takes twenty seeds to show."""
    keys = (
        "model=mixed_mlp partition=classes clients=12 data.max_train=720 train.batch_size=20 "
        "rounds=25"
    )
    local = {r: points("client_accuracy", f"method=local {keys}", r) for r in (0.12, 0.2, 0.3, 0.5)}
    rfl = points("client_accuracy", f"method=rfl {keys}", 0.12)
    assert rfl > local[0.12] + 3
    assert rfl > max(local.values()) - 2


def tasks_on_digits(seed, tasks=100, samples=100):
    """As in the study, a task labels a random half of the classes +1. There are too few digits to
    deal out, so each task draws its own from the training images, or from the test images.
    """
    images, classes = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    sides = dict(zip(("test", "train"), np.split(rng.permutation(len(classes)), [400])))
    white = PCA(40, whiten=True, svd_solver="full").fit(images[sides["train"]]).transform(images)
    signs = rng.permuted(np.tile([1.0, -1.0], (tasks, 5)), axis=1)
    arrays, splits = {}, {}
    for split, side in sides.items():
        rows = np.array([rng.choice(side, samples, replace=False) for _ in range(tasks)])
        arrays[split] = white[rows], np.take_along_axis(signs, classes[rows], 1)
        splits[split] = shards_of(*(list(torch.from_numpy(each)) for each in arrays[split]))
    data = FederatedData(splits, [], [str(task) for task in range(tasks)], "natural", [])
    return multitask.Tasks(seed, data, *arrays["train"])


def test_multi_task_learning_beats_tuned_local_ridge():
    ridge, _, penalties = multitask.METHODS["local ridge"]
    for tasks in map(tasks_on_digits, SEEDS):
        local = max(tasks.accuracy(ridge(tasks, penalty), "test") for penalty in penalties)
        ours = tasks.accuracy(multitask.federated(tasks, rank=9), "test")
        assert ours > local + 0.03


def planted_languages(seed, letters="abcdefghijkl", length=20_000):
    """Four Markov chains over one alphabet, which disagree as the study's four languages do. The
    domains of the bundled text share too few contexts for pooling to cost anything.
    """
    rng = np.random.default_rng(seed)
    (folder := Path(f"languages-{seed}")).mkdir()
    for language in range(4):
        chances, text = rng.dirichlet(np.ones(len(letters)), len(letters)).cumsum(1), [0]
        for draw in rng.random(length):
            text.append(chances[text[-1], :-1].searchsorted(draw))
        (folder / f"{language}.txt").write_text("".join(letters[each] for each in text))
    return f"data=text data.path={folder}"


def test_gated_experts_beat_a_pooled_model_of_one_experts_size():
    name, ngram = "pooled, one expert's size", modular_experts.FAMILIES["ngram"]
    small = "rounds=30 method.pool=200 method.distil_sequences=20 method.distil_steps=5 workers=1"
    for seed in SEEDS:
        keys = f"{ngram.keys} {planted_languages(seed)} {small}"
        family = replace(ngram, keys=keys, pooled={name: ngram.pooled[name]})
        losses = modular_experts.one_seed(family, seed)["losses"]
        assert max(losses["learnt gate"]) < max(losses[name]) - 0.1  # nats per byte
