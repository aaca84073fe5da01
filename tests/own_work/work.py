"""A researcher's own file, in plain PyTorch: Datasets, models, losses, metrics and a loop.

Each function of data gives three sites, or with a path the one site that the file is named for.
"""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset

SITES = {"basel": 29, "geneva": 11, "zurich": 22}
TOKENS = 7


class Items(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def sites(draw):
    def build(path=None):
        train, test = {}, {}
        for seed, (name, size) in enumerate(SITES.items()):
            rng = torch.Generator().manual_seed(seed)
            items = [draw(rng) for _ in range(size + 24)]
            train[name], test[name] = Items(items[:size]), Items(items[size:])
        return (train[Path(path).stem], test[Path(path).stem]) if path else (train, test)

    return build


def normal(rng, *shape):
    return torch.randn(*shape, generator=rng, dtype=torch.float64)


def noisy(rng):
    x = normal(rng, 5)
    return x, x + 0.5 * normal(rng, 5)


@sites
def classes(rng):
    x, signal = noisy(rng)
    return x, int(signal[:3].argmax())


@sites
def yes_or_no(rng):
    x, signal = noisy(rng)
    return x, (signal[:1] > 0).double()


@sites
def labels(rng):
    x, signal = noisy(rng)
    return x, (signal[:3] > 0).double()


@sites
def numbers(rng):
    x, signal = noisy(rng)
    return x, signal[:3] + 1


@sites
def times(rng):
    x, signal = noisy(rng)
    time = (3 * (-signal[0]).exp()).clamp(max=9).ceil()  # with many ties
    return x, torch.stack([(signal[1] < 0.6).double(), time])


@sites
def masks(rng):
    x = normal(rng, 2, 6, 5)
    mask = (x[0] > 0).long() + (x[1] > 1).long()
    return x, mask.masked_fill(normal(rng, 6, 5) > 1.3, -100)


@sites
def binary_masks(rng):
    x = normal(rng, 2, 6, 5)
    return x, (x[:1] + 0.3 * normal(rng, 1, 6, 5) > 0.4).double()


@sites
def overlapping_masks(rng):
    x = normal(rng, 2, 6, 5)
    return x, (torch.cat([x, x[:1] - x[1:]]) > 0.2).double()


def _text(rng, length):
    steps = torch.randint(1, 3, (length,), generator=rng)
    return (steps.cumsum(0) + torch.randint(TOKENS, (), generator=rng)) % TOKENS


@sites
def tokens(rng):
    text = _text(rng, 15)
    return text[:-1], text[1:]


@sites
def records(rng):
    text, length = _text(rng, 15), int(torch.randint(10, 16, (), generator=rng))
    attended = (torch.arange(15) < length).long()
    labels = text.masked_fill(attended == 0, -100)
    return {"input_ids": text * attended, "attention_mask": attended, "labels": labels}


@sites
def two_inputs(rng):
    (x, signal), kind = noisy(rng), int(torch.randint(4, (), generator=rng))
    return (x, torch.tensor(kind)), int(signal[0] + kind > 1.5)


def dense(_, outputs):
    return nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, outputs))


def one_logit():
    return dense(None, 1)


def convolutions(_, outputs):
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, outputs, 1))


def one_probability():
    return nn.Sequential(*convolutions(None, 1), nn.Sigmoid())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(TOKENS, 4), nn.Linear(6, TOKENS)
        self.gru = nn.GRU(4, 6, batch_first=True)

    def forward(self, x):
        return self.head(self.gru(self.embedding(x))[0])


class TakesKeywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(TOKENS, 4), nn.Linear(4, TOKENS)

    def forward(self, attention_mask, input_ids):
        hidden = self.embedding(input_ids) * attention_mask[..., None]
        return {"hidden": hidden, "logits": self.head(hidden + 0.1 * hidden.cumsum(1))}


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.kinds, self.head = nn.Embedding(4, 3), nn.Linear(8, 2)

    def forward(self, x, kind):
        return self.head(torch.cat([x, self.kinds(kind)], 1))


class WithFeatures(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(5, 8), nn.Linear(8, 3)

    def forward(self, x):
        features = self.body(x).tanh()
        return features, self.head(features)


weighted = nn.CrossEntropyLoss(torch.tensor([1.0, 3.0, 0.5], dtype=torch.float64))


def soft_dice(outputs, targets):
    return 1 - (2 * (outputs * targets).sum() + 1) / (outputs.sum() + targets.sum() + 1)


def hardest_half(outputs, targets):
    """It picks samples by their values, which vmap cannot do."""
    losses = F.cross_entropy(outputs, targets, reduction="none")
    return losses[losses >= losses.median()].mean()


def with_small_features(outputs, targets):
    features, logits = outputs
    return F.cross_entropy(logits, targets) + features.mean(0).square().sum()


def cox(risks, targets):
    risks, events, when = risks[:, 0], targets[:, 0], targets[:, 1]
    terms = [risks[when >= when[i]].logsumexp(0) - risks[i] for i in range(len(risks)) if events[i]]
    return sum(terms) / len(terms) if terms else 0 * risks.sum()


def token_loss(logits, targets):
    return F.cross_entropy(logits.mT, targets)


def shifted_loss(outputs, labels):
    return F.cross_entropy(outputs["logits"][:, :-1].mT, labels[:, 1:])


def margin(outputs, targets):
    return outputs.gather(1, targets[:, None]).mean()


margin.higher_is_better = True


def loop(model, loader):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    for _ in range(2):
        for x, y in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y, label_smoothing=0.1).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()


def sgd_loop(model, loader):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in loader:
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x), y)).backward()
        optimizer.step()
    return loss.item()


def random_loop(model, loader):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(x + 0.1 * torch.randn_like(x)), y).backward()
        optimizer.step()
