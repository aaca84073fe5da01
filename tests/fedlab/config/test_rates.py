import pytest
import torch

import fedlab
from fedlab.composing.federated import compose
from fedlab.sweeps.planning import plan
from tests.helpers import assemble, trained

EXPERTS = "method=modular_experts"


class NoDefault(torch.optim.SGD):
    def __init__(self, params, lr):
        super().__init__(params, lr)


@pytest.mark.parametrize(
    ("keys", "rate"),
    [
        ("rounds=1", 0.1),
        ("train.optimizer=adam", 0.003),
        ("train={optimizer:adam}", 0.003),
        ("train.optimizer=adam train.lr=null", 0.003),
        ("train.optimizer=adam train.lr=0.1", 0.1),
        ("train.optimizer=adam train.lr=0", 0),
        ("train.optimizer=torch.optim.AdamW(eps=1e-6)", 0.003),
        ("train.optimizer=SGD(momentum=0.9,nesterov=true)", 0.1),
        ("train.optimizer=Adadelta", 1.0),
        (f"{EXPERTS} model=transformer", 0.005),
        (f"{EXPERTS} model=transformer train.optimizer=sgd", 0.1),
        (
            f"{EXPERTS} model=pretrained model.source=any model.lora=null train.optimizer=AdamW",
            5e-5,
        ),
        (
            f"{EXPERTS} model=pretrained model.source=any model.lora=null train.optimizer=RMSprop",
            1.7e-5,
        ),
    ],
)
def test_an_unset_rate_follows_the_optimizer(keys, rate):
    assert compose(keys.split()).train.lr == rate


@pytest.mark.parametrize(
    ("earlier", "keys", "rate"),
    [
        ("rounds=1", "train.optimizer=adam", 0.003),
        ("train.optimizer=adam", "train.optimizer=sgd", 0.1),
        ("train.lr=0.02", "train.optimizer=adam", 0.02),
        ("train.optimizer=adam train.lr=0.1", "rounds=2", 0.1),
        ("train.optimizer=adam train.lr=0.1", "model=cnn", 0.1),
        ("rounds=1", "train.optimizer=adam train.lr=0.1", 0.1),
        (f"{EXPERTS} model=transformer", "model=pretrained model.source=any model.lora=null", 5e-5),
    ],
)
def test_a_saved_config_passes_on_only_a_rate_that_was_chosen(earlier, keys, rate):
    assert compose(keys.split(), compose(earlier.split()).as_dict()).train.lr == rate


def test_a_handwritten_file_and_a_sweep_get_each_optimizers_rate():
    assert compose([], {"train": {"optimizer": "adam"}}).train.lr == 0.003
    for saved in (None, compose([]).as_dict()):
        runs = plan(["train.optimizer=sgd,adam,RMSprop"], saved)[1]
        assert [run.config.train.lr for run in runs] == [0.1, 0.003, 0.001]


def test_an_optimizer_without_a_default_rate_asks_for_one(monkeypatch):
    monkeypatch.setattr(torch.optim, "NoDefault", NoDefault, raising=False)
    with pytest.raises(fedlab.InputError, match=r"no default rate\. Set train\.lr"):
        compose(["train.optimizer=NoDefault"])


def test_adam_learns_the_digits_with_no_other_key():
    assert trained("train.optimizer=adam", rounds=30).evaluate(30)[0]["accuracy"] > 0.9


def test_sgds_rate_under_adam_is_kept_and_questioned():
    (note,) = assemble("train.optimizer=adam", "train.lr=0.1").notes
    assert "usually needs about 0.003" in note
    assert not assemble("train.optimizer=adam").notes
