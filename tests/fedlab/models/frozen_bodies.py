import os

import torch
from torch import nn


def wide(shape, classes):
    """A frozen body of 4 MB, and a head that starts at zero and so hides the body's values."""
    body = nn.Sequential(nn.Linear(shape[0], 1000), nn.Tanh(), nn.Linear(1000, 1000), nn.Tanh())
    head = nn.Linear(1000, classes)
    nn.init.zeros_(head.weight)
    body[2].weight.data *= float(os.environ.get("BODY_SCALE", "1"))
    return nn.Sequential(body.requires_grad_(False), head)


class Residual(nn.Module):
    """No chain, and with a trained layer before the frozen one."""

    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.last = nn.Linear(shape[0], 9), nn.Linear(9, classes)
        self.middle = nn.Linear(9, 9).requires_grad_(False)

    def forward(self, x):
        hidden = self.first(x)
        return self.last(hidden + self.middle(hidden).tanh())


class MovingAverage(Residual):
    """Its teacher starts as a twin of the student, and follows it."""

    def __init__(self, shape, classes):
        super().__init__(shape, classes)
        self.teacher = nn.Parameter(self.first.bias.detach().clone(), requires_grad=False)

    def forward(self, x):
        if self.training:
            self.teacher.data.lerp_(self.first.bias.data, 0.5)
        return super().forward(x)


class RarelyEdited(Residual):
    def __init__(self, shape, classes):
        super().__init__(shape, classes)
        self.calls = nn.Buffer(torch.tensor(0))

    def forward(self, x):
        if self.training:
            self.calls += 1
            if self.calls == 9:
                self.middle.weight.data *= 2
        return super().forward(x)
