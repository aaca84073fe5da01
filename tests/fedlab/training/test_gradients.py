import numpy as np
import pytest
import torch

from fedlab.method.client import backpropagate
from fedlab.stacking.choose import choose_network
from fedlab.stacking.general import PlainNetwork
from fedlab.training.cohort import Cohort
from fedlab.training.losses import cross_entropy
from tests.helpers import assemble, blobs, custom, gap, saved


def with_weight_penalty(model, batch):
    penalty = sum(w.flatten(1).square().sum(1) for w in model.parameters.values())
    return batch.mean(cross_entropy(model(batch.x), batch.y)) + penalty


def with_two_passes(model, batch):
    return batch.mean((model(batch.x) * model(1 - batch.x)).sum(-1))


def with_gradient_penalty(model, batch):
    x = batch.x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(cross_entropy(model(x), batch.y).sum(), x, create_graph=True)
    return batch.mean(slope.square().sum(-1))


@pytest.mark.parametrize("loss", [with_weight_penalty, with_two_passes, with_gradient_penalty])
def test_the_fused_gradient_is_right_for_any_loss(loss):
    federation = assemble(*custom("fancy_sequential"), *saved(blobs([9, 4])), "dtype=float64")
    architecture = federation.setup.architectures[0]

    def gradient_of_last(network, clients):
        cohort = Cohort(np.array(clients), 1, 0, federation.data, network)
        (batch,) = cohort.batches("train")
        model = batch.view_of(cohort.copies(architecture.weights), training=True)
        _, found = backpropagate(loss)(model, batch)
        return {k: g.add_to(torch.zeros_like(model.weights[k]))[-1] for k, g in found.items()}

    fused = gradient_of_last(choose_network(architecture), [0, 1])
    assert gap(fused, gradient_of_last(PlainNetwork(architecture, ""), [1])) < 1e-12
