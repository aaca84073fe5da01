import pytest
import torch
from torch.nn import functional as F

import fedlab
from tests.helpers import assemble, blobs, custom, gap, module_of, saved, trained


def test_radius_zero_is_fedavg_to_the_bit():
    fedavg = trained(rounds=2).snapshot()
    assert gap(trained("method=fal", "attack.eps=0", rounds=2).snapshot(), fedavg) == 0


@pytest.mark.parametrize(
    ("attack", "dual_norm"),
    [
        (["attack.kind=fgsm"], 1),
        (["attack.kind=pgd"], 1),
        (["attack.kind=fgsm", "attack.norm=l2"], 2),
    ],
)
def test_logistic_regression_descends_the_closed_form_robust_loss(attack, dual_norm):
    arrays = blobs([5, 40, 12], classes=2)
    keys = ("model=linear", "train.batch_size=null", "attack.clip=null", "dtype=float64")
    federation = trained("method=fal", "attack.eps=0.1", *attack, *keys, *saved(arrays), rounds=8)

    module, x, sign = (
        module_of(federation),
        torch.tensor(arrays["x"]),
        torch.tensor(2 * arrays["y"] - 1),
    )
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(8):
        optimizer.zero_grad()
        penalty = 0.1 * module[1].weight.diff(dim=0).norm(dual_norm)
        F.softplus(penalty - sign * module(x).diff()[:, 0]).mean().backward()
        optimizer.step()
    assert gap(federation.strategy.model, module.state_dict()) < 1e-12


def test_training_against_the_attack_makes_the_model_robust():
    keys = ("attack.eps=0.15", "train.lr=0.3", "train.epochs=2", "attack.steps=2")
    plain, robust = (
        trained(f"method={m}", *keys, rounds=15).evaluate(15)[0] for m in ("fedavg", "fal")
    )
    assert robust["robust_accuracy"] > plain["robust_accuracy"] + 0.1


def test_the_attack_leaves_batch_statistics_alone():
    federation = trained("method=fal", *custom("batch_norm"), *saved(blobs([32])), rounds=1)
    assert federation.strategy.model["2.num_batches_tracked"] == 2


def test_a_model_without_input_gradients_is_refused():
    with pytest.raises(fedlab.InputError, match="gradient with respect to the input"):
        assemble("method=fal", *custom("Thresholded"))


def test_a_missing_radius_is_refused():
    with pytest.raises(fedlab.InputError, match=r"needs a radius in attack\.eps"):
        assemble("method=fal", "attack.eps=null")
