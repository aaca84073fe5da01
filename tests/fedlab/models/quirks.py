"""Models with hooks, with probabilities for outputs, or with faults, for `model.factory`."""

import torch
from torch import nn
from torch.nn import functional as F


class Net(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.last = nn.Linear(shape[0], 8), nn.Linear(8, classes)
        self.prepare()

    def prepare(self):
        pass

    def hidden(self, x):
        return self.first(x).relu()

    def end(self, logits):
        return logits

    def forward(self, x):
        return self.end(self.last(self.hidden(x)))


def variant(**methods):
    return type("Variant", (Net,), methods)


softmax = variant(end=lambda self, z: F.softmax(z, dim=1))
softmax_method = variant(end=lambda self, z: z.softmax(-1))
softmax_by_hand = variant(end=lambda self, z: z.exp() / z.exp().sum(1, keepdim=True))
softmax_in_evaluation = variant(end=lambda self, z: z if self.training else z.softmax(1))
log_softmax = variant(end=lambda self, z: F.log_softmax(z, dim=1))
sigmoid = variant(end=lambda self, z: torch.sigmoid(z))
lone_sigmoid = variant(end=lambda self, z: torch.sigmoid(z[:, 1] - z[:, 0]))
relu_end = variant(end=lambda self, z: z.relu())
tanh_end = variant(end=lambda self, z: z.tanh())
shy_logits = variant(end=lambda self, z: 0.5 + z / 4)

tuple_in_training = variant(end=lambda self, z: (z, z) if self.training else z)
dict_in_training = variant(end=lambda self, z: {"logits": z} if self.training else z)
loss_in_training = variant(end=lambda self, z: z.mean() if self.training else z)
labels_in_evaluation = variant(end=lambda self, z: z if self.training else (z > 0).long())

softmax_across_samples = variant(end=lambda self, z: z.softmax(0))
centred = variant(hidden=lambda self, x: Net.hidden(self, x - x.mean(0)))
scaled = variant(hidden=lambda self, x: Net.hidden(self, x / x.max()))
misreshaped = variant(hidden=lambda self, x: Net.hidden(self, x.T.reshape(x.shape)))
positioned = variant(hidden=lambda self, x: Net.hidden(self, x + torch.arange(len(x))[:, None]))
always_dropping = variant(hidden=lambda self, x: F.dropout(Net.hidden(self, x), 0.2))


class BatchStatistics(Net):
    def prepare(self):
        self.norm = nn.BatchNorm1d(8, track_running_stats=False)
        nn.init.zeros_(self.last.weight)

    def hidden(self, x):
        return self.norm(self.first(x))


class TimeFirst(Net):
    def prepare(self):
        self.lstm = nn.LSTM(1, 8)

    def hidden(self, x):
        return self.lstm(x[..., None])[0][:, -1]


class TimeFirstAndTransposed(TimeFirst):
    def hidden(self, x):
        return self.lstm(x.T[..., None])[0][-1]


class TokensTimeFirst(Net):
    def prepare(self):
        self.embed, self.gru = nn.Embedding(2, 4), nn.GRU(4, 8)

    def hidden(self, x):
        return self.gru(self.embed(x))[0].mean(1)


class AttendsAcrossSamples(Net):
    def prepare(self):
        self.encoder = nn.TransformerEncoderLayer(8, 2, 8)

    def hidden(self, x):
        return self.encoder(self.first(x)[:, None])[:, 0]


class Stateful(Net):
    carried = 0

    def hidden(self, x):
        self.carried = super().hidden(x).detach().mean() + self.carried / 2
        return super().hidden(x) + self.carried


class HookInAClosure(Net):
    def prepare(self):
        self.gain = nn.Parameter(torch.ones(8))
        self.first.register_forward_hook(lambda layer, inputs, output: output * self.gain)


class HookAsAMethod(Net):
    def prepare(self):
        self.gain = nn.Parameter(torch.ones(8))
        self.first.register_forward_hook(self.scale)

    def scale(self, layer, inputs, output):
        return output * self.gain


class Masked(Net):
    def prepare(self):
        mask = torch.arange(8)[:, None] % 2
        self.first.weight.register_hook(lambda gradient: gradient * mask)


class MaskedUnderVmap(Masked):
    def hidden(self, x):
        return F.layer_norm(self.first(x), (8,))


class MaskedConvolution(Net):
    def prepare(self):
        self.conv = nn.Conv2d(1, 8, (2, 3), dilation=(1, 1), stride=2)
        self.conv.weight.register_hook(lambda gradient: gradient * (torch.arange(3) > 0))

    def hidden(self, x):
        return self.conv(x.view(-1, 1, 2, 3)).flatten(1)


class HookReadsItsWeight(Net):
    def prepare(self):
        for weight in self.parameters():
            weight.register_hook(lambda g, w=weight: g / (1e-3 + g.norm()) + w.detach() / 4)


class HookAfterAccumulation(Net):
    def prepare(self):
        def clip(weight):
            weight.grad.clamp_(-0.01, 0.01)

        self.last.weight.register_post_accumulate_grad_hook(clip)


class BackwardHook(Net):
    def prepare(self):
        self.last.register_full_backward_hook(lambda _, ins, outs: (ins[0].clamp(-1e-3, 1e-3),))


class HookInForward(Net):
    def hidden(self, x):
        hidden = super().hidden(x)
        if hidden.requires_grad:
            hidden.register_hook(lambda gradient: gradient.where(gradient.abs() > 5e-3, 0))
        return hidden


class NoisyHook(Net):
    def prepare(self):
        self.last.bias.register_hook(lambda gradient: gradient + torch.randn_like(gradient))


class BrokenHook(Net):
    def prepare(self):
        self.last.bias.register_hook(lambda gradient: gradient * torch.ones(99))


def half(shape, classes):
    return Net(shape, classes).half()


def bfloat(shape, classes):
    return Net(shape, classes).bfloat16()


def double(shape, classes):
    return Net(shape, classes).double()


def complex_weights(shape, classes):
    return nn.Linear(shape[0], classes, dtype=torch.complex64)
