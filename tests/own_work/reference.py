"""FedAvg as an independent torch loop, and the cases on which fedlab must equal it."""

from copy import deepcopy
from dataclasses import dataclass

import torch
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, DataLoader

import fedlab
from tests.helpers import assemble
from tests.own_work import work

KEYS = ("rounds=2", "train.batch_size=8", "train.shuffle=false", "dtype=float64")
FILE = work.__file__


@dataclass(frozen=True)
class Case:
    data: str
    model: str
    loss: object  # that of the reference
    task: str
    classes: int | None = None
    own: str | None = None  # "loss" if fedlab is given that loss, or "update" if it is a loop

    def overrides(self):
        keys = ["data=custom", f"data.factory={FILE}:{self.data}", f"data.task={self.task}"]
        keys += ["model=custom", f"model.factory={FILE}:{self.model}", *KEYS]
        keys += [f"data.classes={self.classes}"] * bool(self.classes)
        name = next((name for name, value in vars(work).items() if value is self.loss), None)
        return keys + [f"train.{self.own}={FILE}:{name}"] * bool(self.own)

    def start(self):
        """Return a module with fedlab's initial weights."""
        federation = assemble(*self.overrides())
        build, layout = getattr(work, self.model), federation.setup.task.layout
        module = build(None, layout.outputs) if self.model in ("dense", "convolutions") else build()
        module.double().load_state_dict(federation.strategy.saved_model())
        return module


BCE = F.binary_cross_entropy_with_logits
CASES = {
    "classification": Case("classes", "dense", F.cross_entropy, "classification", 3),
    "one_logit": Case("yes_or_no", "one_logit", BCE, "classification", 2),
    "multilabel": Case("labels", "dense", BCE, "multilabel"),
    "several_outputs": Case("numbers", "dense", F.mse_loss, "regression"),
    "survival": Case("times", "dense", work.cox, "survival"),
    "segmentation": Case("masks", "convolutions", F.cross_entropy, "segmentation", 3),
    "binary_masks": Case(
        "binary_masks", "one_probability", F.binary_cross_entropy, "segmentation", 2
    ),
    "overlapping_masks": Case("overlapping_masks", "convolutions", BCE, "segmentation", 3),
    "next_token": Case("tokens", "Recurrent", work.token_loss, "next_token", work.TOKENS),
    "records": Case("records", "TakesKeywords", work.shifted_loss, "next_token", work.TOKENS),
    "two_inputs": Case("two_inputs", "TwoInputs", F.cross_entropy, "classification", 2),
    "weighted_loss": Case("classes", "dense", work.weighted, "classification", 3, "loss"),
    "batch_wide_loss": Case(
        "binary_masks", "one_probability", work.soft_dice, "segmentation", 2, "loss"
    ),
    "branching_loss": Case("classes", "dense", work.hardest_half, "classification", 3, "loss"),
    "tuple_outputs": Case(
        "classes", "WithFeatures", work.with_small_features, "classification", 3, "loss"
    ),
    "custom_task": Case("times", "one_logit", work.cox, "custom", None, "loss"),
    "loop": Case("classes", "dense", work.loop, "classification", 3, "update"),
}


def forward(module, batch):
    if isinstance(batch, dict):
        return module(**{k: v for k, v in batch.items() if k != "labels"}), batch["labels"]
    x, y = batch
    return module(*x) if isinstance(x, list) else module(x), y


def sgd_on(loss, lr=0.1, clip=None):
    def train(module, loader):
        optimizer = torch.optim.SGD(module.parameters(), lr=lr)
        for batch in loader:
            optimizer.zero_grad()
            loss(*forward(module, batch)).backward()
            if clip:
                torch.nn.utils.clip_grad_norm_(module.parameters(), clip)
            optimizer.step()

    return train


def fedavg(module, datasets, train, rounds=2):
    module, total = deepcopy(module), sum(map(len, datasets.values()))
    for _ in range(rounds):
        mean = dict.fromkeys(module.state_dict(), 0)
        for dataset in datasets.values():
            train(own := deepcopy(module), DataLoader(dataset, batch_size=8))
            mean = {n: mean[n] + w * len(dataset) / total for n, w in own.state_dict().items()}
        module.load_state_dict(mean)
    return module


def expected(case):
    train = case.loss if case.own == "update" else sgd_on(case.loss)
    return fedavg(case.start(), getattr(work, case.data)()[0], train)


@torch.no_grad()
def outputs_on(module, *datasets):
    return forward(module.eval(), next(iter(DataLoader(ConcatDataset(datasets), batch_size=10**6))))


def run(*keys, **objects):
    return fedlab.run(
        *{key.partition("=")[0]: key for key in (*KEYS, *keys)}.values(), quiet=True, **objects
    )


def given(name):
    train, test = getattr(work, name)()
    return {"data": train, "test": test}
