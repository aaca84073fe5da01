import pytest
import torch
from torch.nn import functional as F

from fedlab.models.builtin import mlp
from tests.helpers import assemble, gap, module_of, samples_of, trained

SETTING = ("partition=classes", "data.max_train=300", "dtype=float64", "train.batch_size=null")


def personal(federation, client):
    weights = dict(federation.personal_models())[client]
    return module_of(federation, weights, client % 4)


def class_means(module, x, y):
    return {c: module[:-2](x[y == c]).mean(0).detach() for c in y.unique().tolist()}


def test_fedproto_averages_prototypes_and_pulls_features_towards_them():
    federation = trained("method=fedproto", "method.weight=2", *SETTING, rounds=2)
    uploads = [class_means(personal(federation, c), *samples_of(federation, c)) for c in range(10)]
    means = torch.stack([torch.stack([u[k] for u in uploads if k in u]).mean(0) for k in range(10)])
    assert torch.allclose(federation.strategy.state["prototypes"], means)

    module, (x, y) = personal(federation, 1), samples_of(federation, 1)
    (F.cross_entropy(module(x), y) + 2 * F.mse_loss(module[:-2](x), means[y])).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    federation.train(3)
    assert gap(personal(federation, 1).state_dict(), module.state_dict()) < 1e-12


@pytest.mark.parametrize("predict", ["prototype", "head", "both"])
def test_fedproto_predicts_as_it_is_told(predict):
    federation = trained("method=fedproto", f"method.predict={predict}", *SETTING, rounds=3)
    for client, accuracy in enumerate(federation.evaluate(3)[1]):
        module, (x, y) = personal(federation, client), samples_of(federation, client, "test")
        own = samples_of(federation, client)[1].unique()
        nearness = (
            -10
            * torch.cdist(module[:-2](x), federation.strategy.state["prototypes"][own]) ** 2
            / 64
        )
        nearness = (nearness.amin(1, True) - 1).repeat(1, 10).index_copy(1, own, nearness)
        scores = {"prototype": nearness, "head": module(x), "both": nearness + module(x)}[predict]
        assert accuracy == float((scores.argmax(1) == y).double().mean())


def test_fedproto_keeps_the_prototype_of_a_class_that_nobody_sent():
    federation = trained("method=fedproto", "fraction=0.1", *SETTING, rounds=1)
    before = federation.strategy.state["prototypes"].clone()
    federation.train(2)
    sent = samples_of(federation, federation.strategy.sample(2)[0])[1].unique().tolist()
    changed = (federation.strategy.state["prototypes"] != before).any(1).nonzero()[:, 0].tolist()
    assert changed == sent
    assert federation.strategy.state["prototypes"].any(1).sum() > len(sent)


def test_fml_follows_its_two_losses():
    federation = assemble("method=fml", "method.alpha=0.3", "method.beta=0.6", *SETTING)
    start, expected, proxies = dict(federation.strategy.state), [], []
    for client in range(10):
        private, proxy = personal(federation, client), mlp((64,), 10, [64]).double()
        proxy.load_state_dict(start)
        x, y = samples_of(federation, client)
        for pupil, teacher, share in ((private, proxy, 0.3), (proxy, private, 0.6)):
            taught = teacher(x).detach().softmax(1)
            divergence = F.kl_div(pupil(x).log_softmax(1), taught, reduction="batchmean")
            (share * F.cross_entropy(pupil(x), y) + (1 - share) * divergence).backward()
        torch.optim.SGD([*private.parameters(), *proxy.parameters()], 0.1).step()
        expected.append(private.state_dict())
        proxies.append((len(y), proxy.state_dict()))
    assert gap(start, personal(federation, 0).state_dict()) > 0.01  # no twin of a private model

    federation.train(1)
    assert all(gap(personal(federation, c).state_dict(), expected[c]) < 1e-12 for c in range(10))
    mean = {name: sum(n * weights[name] for n, weights in proxies) / 300 for name in start}
    assert gap(federation.strategy.state, mean) < 1e-12
