"""Federated GRPO, against a plain loop on PEFT's model and against TRL's advantages."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy import stats

import fedlab
from centralized.truthrl import TernaryReward
from centralized.truthrl.scoring import Truthfulness
from clients.truthrl_federated import GRPOClient, advantages_of
from experiments.claims import truthrl as claims
from fedlab import InputError
from fedlab.methods import Method
from fedlab.rounds.verdict import judge
from fedlab.scoring.measure import Reports
from fedlab.stacking.general import PlainNetwork
from fedlab.training.cohort import Cohort
from strategies.fedavg import FedAvg
from tests.fine_tuning import tiny
from tests.helpers import assemble, gap

pytestmark = pytest.mark.usefixtures("no_charts")
OWN = """from clients.truthrl_federated import GRPOClient
from fedlab.methods import Method
from strategies.fedavg import FedAvg

def with_a_capital(completions, **_):
    return [float(any(c.isupper() for c in text)) for text in completions]

class Mine(GRPOClient):
    def reward(self):
        return with_a_capital

def build():
    return Method(FedAvg, Mine)
"""


def keys(sites=1, count=3):
    data = (*tiny.table(count, sites), *tiny.PROMPTED, "dtype=float64", "model.new_tokens=3")
    return *data, *tiny.model(), "method.group_size=4"


@pytest.mark.parametrize("wrong", [-1, -3])
def test_its_advantages_are_trls(wrong):
    reward = TernaryReward(wrong=wrong)
    paid = torch.tensor(np.array([claims._rewards(reward, counts) for counts in claims._GROUPS]))
    ours = advantages_of(paid, reward).view(paid.shape)
    assert ours.numpy() == pytest.approx(claims._advantages(wrong=wrong), abs=1e-5)


def test_a_sample_without_a_reward_has_no_advantage_and_moves_no_other():
    found = advantages_of(torch.tensor([[1.0, torch.nan, 3.0], [torch.nan, 2.0, torch.nan]]), len)
    assert found.tolist() == pytest.approx([-(0.5**0.5), 0, 0.5**0.5, 0, 0, 0], abs=1e-4)


def test_a_step_is_the_policy_gradient_of_a_plain_loop():
    calls = []

    class Recorded(GRPOClient):
        def reward(self):
            def reward(completion_ids, **columns):
                calls.append((completion_ids, columns))
                return [float(tokens[0] % 5) for tokens in completion_ids]

            return reward

    sgd = ("train.optimizer=sgd", "train.lr=0.5", "train.shuffle=false", "model.pass_tokens=200")
    federation = assemble(
        "method=truthrl_federated", *keys(), *sgd, method=Method(FedAvg, Recorded)
    )
    module, rows = federation.strategy.averaged.copy_module(), federation.data.splits["train"].x
    federation.train(1)
    ((answers, columns),) = calls
    assert columns["answer"][::4] == [row["topic"] for row in tiny.rows(3, 0, 1)]
    rewards = np.array([tokens[0] % 5 for tokens in answers]).reshape(3, 4)
    centred = (rewards.T - rewards.mean(1)) / (rewards.std(1, ddof=1) + 1e-4)
    for row, tokens, advantage in zip(rows.long().repeat_interleave(4, 0), answers, centred.T.flat):
        ids = torch.tensor([[*row[1 : 1 + row[0]], *tokens]])
        log_p = module.model(input_ids=ids).logits[0, -len(tokens) - 1 : -1].log_softmax(1)
        (-advantage * log_p[range(len(tokens)), tokens].mean() / 12).backward()
    wanted = {n: w.detach() - 0.5 * w.grad for n, w in module.named_parameters() if w.requires_grad}
    assert max(w.grad.abs().max() for w in module.parameters() if w.requires_grad) > 1e-4
    assert gap(federation.strategy.model, wanted) < 1e-7


def test_answers_are_drawn_from_the_models_own_distribution():
    federation = assemble("method=truthrl_federated", *keys(), "model.new_tokens=1")
    architecture, row = federation.strategy.averaged, federation.data.splits["train"].x[0]
    cohort = Cohort(np.array([0]), 1, 0, federation.data, PlainNetwork(architecture, ""))
    model = cohort.shared_model(architecture.weights)
    with torch.no_grad():
        drawn = federation.setup.task.sampled(model, row.expand(1, 1500, -1), 0)
        logits = architecture.module.model(input_ids=row[None, 1 : 1 + int(row[0])].long()).logits
    ranked = logits[0, -1].softmax(0).sort()
    places = ranked.values.cumsum(0)[ranked.indices.argsort()][np.ravel(drawn)]
    assert stats.kstest(places, "uniform").statistic < 0.04 + ranked.values.max()


def test_any_reward_function_is_learnt_and_the_engines_agree():
    Path("own.py").write_text(OWN)
    own = ("method=custom", "method.factory=own.py:build", *keys(2, 8), "train.lr=0.03")
    own += ("method.group_size=16", "eval.every=0", "train.epochs=3", "model.lora=null")
    first = fedlab.run(*own, "rounds=1", "engine=messages", quiet=True)
    result = fedlab.run(*own, "rounds=1", quiet=True)
    assert gap(*(load_file(each.folder / "model.safetensors") for each in (first, result))) < 1e-9
    history = fedlab.resume(result.folder, "rounds=4", quiet=True).history
    assert -history[-1]["train_loss"] > 0.1 - history[0]["train_loss"]


def test_the_pages_own_reward_trains():
    page = Path(__file__).parents[2] / "docs" / "methods" / "truthrl.md"
    Path("brief.py").write_text(re.search(r"# brief\.py\n(.*?)```", page.read_text(), re.DOTALL)[1])
    federation = assemble("method=custom", "method.factory=brief.py:build", *keys())
    before = {name: weight.clone() for name, weight in federation.strategy.model.items()}
    assert 0 < federation.train(1)["train_loss"] < 0.1  # a few characters, and no right answer
    assert gap(before, federation.strategy.model) > 0


def test_truthfulness_is_scored_beside_never_answering():
    measure = Truthfulness()
    replies = [("It is Paris.", True)] * 5 + [("I don't know", True)] * 3 + [("Paris", False)] * 2
    row = np.sum([measure.of_answer(text, "Paris", ended) for text, ended in replies], 0)
    scores = measure.scores(Reports({0: row[None]}))
    assert [scores[name] for name in measure.directions] == pytest.approx([0.3, 0.5, 0.3, 0.2])
    assert scores["baseline_truthfulness_se"] == pytest.approx(
        np.std([1] * 5 + [0] * 3 + [-1] * 2) / 10**0.5
    )
    federation = assemble("method=truthrl_federated", *keys())
    found = federation.evaluate(1)[0]
    assert found["hallucination"] == 1 == -found["truthfulness"]  # of a model with random weights
    assert judge([found], 9, federation.setup, federation.data, personalised=False).learnt is False


def test_what_grpo_cannot_train_on_is_refused():
    method, pairs = (
        "method=truthrl_federated",
        ("method.reward=diverse_failure", "method.group_size=2"),
    )
    with pytest.raises(InputError, match="at least 3"):
        assemble(method, *keys()[:-1], *pairs)
    with pytest.raises(InputError, match="GRPO needs"):
        assemble(method, *tiny.model(), *tiny.table(), *tiny.UNLABELLED, "eval.metrics=[]")
