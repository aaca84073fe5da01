"""Models as users write them, for `model.factory`."""

import math
import os
import random
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


class Handwritten(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first = nn.Linear(math.prod(shape), 12)
        self.norm = nn.LayerNorm(12)
        self.last = nn.Linear(12, classes)

    def hidden(self, x):
        return torch.tanh(self.norm(self.first(x.view(len(x), -1))))

    def forward(self, x):
        return self.last(self.hidden(x))


class FunctionalDropout(Handwritten):
    def hidden(self, x):
        return F.dropout(super().hidden(F.dropout(x, 0.1, self.training)), 0.3, self.training)


class Noisy(Handwritten):
    def hidden(self, x):
        hidden = super().hidden(x)
        return hidden + 0.1 * torch.randn_like(hidden) * random.random() * np.random.rand()


class Branching(Handwritten):
    def hidden(self, x):
        return super().hidden(x if x.sum() > 0 else -x)


class BranchingOnSize(nn.Sequential):
    def __init__(self, shape, classes):
        super().__init__(nn.Linear(math.prod(shape), 5), nn.Linear(5, classes))

    def forward(self, x):
        return self[1]((torch.tanh if len(x) == 1 else torch.relu)(self[0](x.flatten(1))))


class BatchCentred(Handwritten):
    def hidden(self, x):
        return super().hidden(x - x.mean(0) if self.training else x)


class RunningMean(Handwritten):
    def __init__(self, shape, classes):
        super().__init__(shape, classes)
        self.register_buffer("mean", torch.zeros(()))

    def hidden(self, x):
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * x.mean().detach()
        return super().hidden(x - self.mean)


class Tied(Handwritten):
    def __init__(self, shape, classes):
        super().__init__(shape, classes)
        self.one, self.two, self.unused = nn.Linear(12, 12), nn.Linear(12, 12), nn.Linear(2, 2)
        self.two.weight = self.one.weight
        self.first.requires_grad_(False)

    def hidden(self, x):
        return self.two(self.one(super().hidden(x)).tanh())


class Recurrent(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.lstm = nn.LSTM(1, 4, num_layers=2, dropout=0.2, batch_first=True)
        self.last = nn.Linear(4, classes)

    def forward(self, x):
        return self.last(self.lstm(x.flatten(1)[..., None])[0][:, -1])


class Thresholded(Handwritten):
    def hidden(self, x):
        return super().hidden((x > 0.5).to(x.dtype))


class Temperamental(Handwritten):
    """Misbehaves while it trains on a sample whose first value is a signal."""

    RAISE, HANG, NAN = 101.0, 102.0, 103.0

    def hidden(self, x):
        signals = x.flatten(1)[:, 0].tolist() if self.training else []
        if self.RAISE in signals:
            raise OSError("the disk is on fire")
        if self.HANG in signals:
            time.sleep(600)
        return super().hidden(x) * (math.nan if self.NAN in signals else 1)


def batch_norm(shape, classes):
    width = math.prod(shape)
    return nn.Sequential(
        nn.Flatten(), nn.Linear(width, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, classes)
    )


def convolutions(shape, classes, norm=nn.Identity):
    return nn.Sequential(
        *(nn.Flatten(), nn.Unflatten(1, (1, 2, -1)), nn.Conv2d(1, 4, 3, padding=1), norm(4)),
        *(nn.ReLU(), nn.Dropout(0.2), nn.MaxPool2d(2), nn.Flatten()),
        nn.Linear(4 * (math.prod(shape) // 4), classes),
    )


def normalised_convolutions(shape, classes):
    return convolutions(shape, classes, nn.BatchNorm2d)


def frozen_batch_norm(shape, classes):
    class Frozen(nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(False)

    model = batch_norm(shape, classes)
    return nn.Sequential(Frozen(shape[0]).requires_grad_(False), *model)


def fancy_sequential(shape, classes):
    shared = nn.Linear(8, 8, bias=False)
    frozen = nn.Linear(math.prod(shape), 8).requires_grad_(False)
    middle = nn.Sequential(shared, nn.ReLU(inplace=True), nn.Dropout(0.2), shared, nn.GELU())
    return nn.Sequential(nn.Flatten(), frozen, nn.Tanh(), middle, nn.Linear(8, classes))


def hooked(shape, classes):
    model = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes))
    model[1].register_forward_hook(lambda layer, inputs, output: 3 * output)
    return model


def lazy(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(8), nn.ReLU(), nn.LazyLinear(classes))


class Residual(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 2))
        self.block, self.last = nn.Conv2d(4, 4, 3, padding=1), nn.Linear(4, classes)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.last((x + self.block(x)).view(-1, 4))


def wrong_width(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes + 1))


def wrong_input(shape, classes):
    return nn.Linear(999, classes)


def not_a_module(shape, classes):
    return "model"


class PaddedEmbedding(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.words, self.last = nn.Embedding(9, 4, padding_idx=0), nn.Linear(4, classes)

    def forward(self, x):
        return self.last(self.words((8 * x * (x > 0.5)).long()).sum(1))


class Attention(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.attend, self.last = (
            nn.MultiheadAttention(2, 1, batch_first=True),
            nn.Linear(2, classes),
        )

    def forward(self, x):
        x = x.view(len(x), -1, 2)
        return self.last(self.attend(x, x, x, need_weights=False)[0].mean(1))


class MaxNorm(Handwritten):
    def hidden(self, x):
        self.last.weight.data = torch.renorm(self.last.weight.data, 2, 0, 0.25)
        with torch.no_grad():
            self.first.weight.clamp_(-0.2, 0.2)
        return super().hidden(x)


class Squeezing(Handwritten):
    def forward(self, x):
        return super().forward(x).squeeze()


class SqueezingEarly(Handwritten):
    def forward(self, x):
        return F.log_softmax(self.last(self.first(x).squeeze()), dim=1)


class LogisticWithASpare(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.spare, self.last = nn.Linear(2, 2), nn.Linear(shape[0], classes)

    def forward(self, x):
        return self.last(x)


class Rounding(Handwritten):
    def hidden(self, x):
        return super().hidden((255 * x).round() / 255)


class FunctionalRelu(nn.Module):
    """The same network as model=mlp."""

    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.last = nn.Linear(math.prod(shape), 64), nn.Linear(64, classes)

    def forward(self, x):
        return self.last(F.dropout(F.relu(self.first(x.flatten(1)), inplace=True), 0.0))


def batch_statistics_behind_zeros(shape, classes):
    class InTraining(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) if self.training else x

    model = batch_norm(shape, classes)
    model[2] = InTraining(8, track_running_stats=False)
    nn.init.zeros_(model[-1].weight)
    return model


class Pausing(nn.Sequential):
    """Stands still in real training, not on trial batches, while there is a file `pause`."""

    def __init__(self, input_shape, num_classes):
        super().__init__(nn.Linear(input_shape[0], 8), nn.ReLU(), nn.Linear(8, num_classes))

    def forward(self, x):
        folder = Path(os.environ.get("FEDLAB_TEST_PAUSE", "."))
        while self.training and len(x) > 5 and (folder / "pause").exists():
            (folder / "paused").touch()
            if (folder / "die").exists():
                (folder / "die").unlink()
                (folder / "pause").unlink()
                os._exit(1)
            time.sleep(0.1)
        return super().forward(x + 0)  # of a plain chain, only the operators would be run


def half_frozen(shape, classes):
    first = nn.Linear(shape[0], 8).requires_grad_(False)
    return nn.Sequential(first, nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, classes))


class Reader(nn.Module):
    """Takes token numbers as they are: an embedding, a GRU, dropout, and a tied layer."""

    def __init__(self, shape, classes):
        super().__init__()
        self.embed, self.gru = nn.Embedding(7, 4, padding_idx=0), nn.GRU(4, 4, batch_first=True)
        self.drop, self.unembed, self.last = nn.Dropout(0.2), nn.Linear(4, 7), nn.Linear(7, classes)
        self.unembed.weight = self.embed.weight

    def forward(self, tokens):
        return self.last(self.unembed(self.drop(self.gru(self.embed(tokens))[0][:, -1])).tanh())


class Forgetful(torch.optim.SGD):
    """Counts its steps outside its state."""

    steps = 0

    def step(self):
        self.steps += 1
        self.param_groups[0]["lr"] = 0.1 / self.steps
        super().step()


class SmallMaps(nn.Module):
    """Convolutions onto 2x2 and 1x1: one that runs twice, a frozen one and a normalised one."""

    def __init__(self, input_shape, classes):
        super().__init__()
        self.halve, self.twice = nn.Conv2d(1, 4, 3, 2, 1), nn.Conv2d(4, 4, 3, padding=1, bias=False)
        self.frozen = nn.Conv2d(4, 4, 1).requires_grad_(False)
        self.normalised = nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 2))
        self.last = nn.Conv2d(4, classes, (1, 3), padding=(0, 1))

    def forward(self, x):
        x = self.twice(self.halve(x).relu_())
        x = self.twice(self.normalised(self.frozen(x) + x).tanh())
        return self.last(x.relu_()).flatten(1)


def slope_alone(input_shape, num_classes):
    return nn.Linear(1, 1, bias=False)
