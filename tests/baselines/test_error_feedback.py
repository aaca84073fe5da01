import pytest
import torch

import fedlab
from tests.baselines.plain import (
    SIZES,
    assert_equal,
    epoch,
    first_weights,
    mean,
    minus,
    plus,
    rounds,
    start,
)
from tests.helpers import blobs, gap, saved, trained

FEEDBACK = "compression.error_feedback=true"


def test_top_k_sends_the_largest_of_the_update_and_what_it_left_out_before():
    w = first_weights(run := start("fedavg", "compression=topk", FEEDBACK))
    unsent = dict.fromkeys(range(len(SIZES)), dict.fromkeys(w, 0))
    for clients in rounds(run):
        sent = {}
        for i in clients:
            wanted = plus(minus(epoch(run, w, i), w), unsent[i], 1)
            least = torch.cat([each.abs().flatten() for each in wanted.values()]).topk(5).values[-1]
            sent[i] = {name: each * (each.abs() >= least) for name, each in wanted.items()}
            unsent[i] = minus(wanted, sent[i])
        w = plus(w, mean(sent), 1)
    assert_equal(run.strategy.model, w)


def test_it_keeps_a_sparse_run_nearer_to_the_uncompressed_one():
    runs = [
        start("fedavg", *keys)
        for keys in ([], ["compression=topk"], ["compression=topk", FEEDBACK])
    ]
    for run in runs:
        list(rounds(run, 30))
    whole, without, with_it = (run.strategy.model for run in runs)
    assert gap(with_it, whole) < gap(without, whole) / 2


@pytest.mark.parametrize(
    "keys", ["method=pfedme compression=quantise", "method=fedper compression=topk"]
)
def test_it_keeps_the_contracts_beside_a_methods_own_state(keys):
    assert set(fedlab.check(*keys.split(), FEEDBACK, *saved(blobs(SIZES))).values()) == {None}


def test_one_bit_with_feedback_learns():
    keys = ("compression=quantise", "compression.bits=1", FEEDBACK, "clients=4")
    assert trained(*keys, rounds=15).evaluate(15)[0]["accuracy"] > 0.85
