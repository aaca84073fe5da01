import pytest
import torch

from clients.fedavg import FedAvgClient
from fedlab import InputError
from fedlab.methods import Adam, Method, Momentum, Scale, ServerOptimizer, Yogi
from strategies.fedavg import FedAvg
from tests.helpers import assemble, gap


def test_momentum_and_scale_are_torchs_sgd_on_the_negative_change():
    ours = ServerOptimizer(["w"], Momentum(0.9), Scale(0.3))
    weights = {"w": torch.randn(5).double(), "buffer": torch.zeros(2)}
    theirs, state = weights["w"].clone(), ours.initial_state(weights)
    optimizer = torch.optim.SGD([theirs], lr=0.3, momentum=0.9)
    for _ in range(4):
        mean = {"w": torch.randn(5).double(), "buffer": torch.randn(2)}
        theirs.grad = theirs - mean["w"]
        optimizer.step()
        weights = ours.step(weights, mean, state)
        assert gap(weights, {"w": theirs, "buffer": mean["buffer"]}) < 1e-12


def test_transforms_that_would_share_their_state_are_refused():
    with pytest.raises(InputError, match="at most"):
        ServerOptimizer(["w"], Adam(0.9, 0.99, 1e-3), Yogi(0.9, 0.99, 1e-3))


@pytest.mark.parametrize("method", ["fedavg", "fedadam", "fedrep", "fal"])
def test_stacks_are_summed_ahead_for_every_method_that_keeps_a_marked_aggregate(method):
    federation = assemble(f"method={method}")
    replies, _ = federation.engine.exchange(federation.server.training_request(1))
    assert all(stack.summed.keys() == federation.strategy.model.keys() for stack in replies)


def test_an_aggregate_that_edits_the_replies_gets_no_stale_sums():
    class Erasing(FedAvg):
        def aggregate(self, replies):
            stacks = list(replies)
            for values in (values for stack in stacks for values in stack.arrays.values()):
                values.data.zero_()
            return super().aggregate(stacks)

    federation = assemble("dtype=float64", method=Method(Erasing, FedAvgClient))
    federation.train(1)
    assert max(weight.abs().max() for weight in federation.strategy.model.values()) < 1e-12
