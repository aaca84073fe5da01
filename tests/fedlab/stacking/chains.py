"""Random chains of layers. Their sizes fall on both sides of a vector's and a tile's."""

from hypothesis import strategies as st
from torch import nn

ACTIVATIONS = [nn.ReLU, nn.ReLU, nn.Tanh, nn.GELU, nn.Sigmoid, nn.SiLU]
ACTIVATIONS += [lambda: nn.LeakyReLU(0.2, inplace=True), lambda: nn.ELU(0.7)]
POOLS = [
    nn.Identity,
    lambda: nn.MaxPool2d(2, ceil_mode=True),
    lambda: nn.MaxPool2d(3, 2, 1),
    lambda: nn.MaxPool2d((1, 3), (2, 1), (0, 1)),
    lambda: nn.AvgPool2d(2, ceil_mode=True),
    lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    lambda: nn.AvgPool2d(3, 1, 1, count_include_pad=False),
]
sides = st.tuples(st.integers(1, 3), st.integers(1, 3))
widths = st.sampled_from([1, 2, 3, 4, 5, 8, 9, 16, 20, 33, 70])
dropouts = st.sampled_from([0, 0.3]).map(nn.Dropout)
images = st.tuples(st.sampled_from([1, 2, 3, 8]), st.integers(1, 9), st.integers(1, 9))


@st.composite
def dense_layers(draw, outputs):
    layers = [nn.Flatten()]
    for width in draw(st.lists(widths, max_size=3)):
        layers += [nn.LazyLinear(width, draw(st.booleans()))]
        layers += [draw(st.sampled_from(ACTIVATIONS))(), draw(dropouts)]
    return [*layers, nn.LazyLinear(outputs)]


@st.composite
def convolutions(draw):
    layers = []
    for channels in draw(st.lists(widths, min_size=1, max_size=2)):
        kernel, dilation = draw(sides), draw(st.sampled_from([1, 1, 2]))
        least = tuple(dilation * (side - 1) // 2 + side % 2 + 1 for side in kernel)
        padding = draw(st.sampled_from(["same", least]))
        stride = 1 if padding == "same" else draw(sides)
        bias = draw(st.booleans())
        layers += [nn.LazyConv2d(channels, kernel, stride, padding, dilation, bias=bias)]
        after = [draw(st.sampled_from(each))() for each in (ACTIVATIONS, POOLS)]
        layers += draw(st.permutations([*after, draw(dropouts)]))
        layers += [nn.LazyConv2d(draw(widths), 1)] * draw(st.booleans())  # which needs no margin
    return layers
