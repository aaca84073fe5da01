"""Each example of docs/own-method.md keeps the contracts, and equals a plain PyTorch loop."""

import copy
import re
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

import fedlab
from tests.helpers import assemble, blobs, gap, module_of, samples_of, saved

PAGE = Path(__file__).parents[1] / "docs" / "own-method.md"
EXAMPLES = {
    block.split()[1].removesuffix(".py"): block
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
}
[TERM] = re.findall(r"```c\n(.*?)```", PAGE.read_text(), re.DOTALL)


def keys_for(name, term=TERM):
    Path(f"{name}.py").write_text(EXAMPLES[name])
    Path("shrunk.c").write_text(term)
    data = saved(blobs([9, 30, 4, 17]))
    return (*data, "method=custom", f"method.factory={name}.py:build", "model.hidden=[7]")


def train_alone(name, server, last, samples):
    module, steps = copy.deepcopy(server), 0
    if name == "own_head" and last:
        module[-1].load_state_dict(last[-1].state_dict())
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
    for x, y in zip(*(each.split(8) for each in samples)):
        loss = F.cross_entropy(module(x), y, label_smoothing=0.1 if name == "smoothed" else 0)
        for other in filter(None, (server, last)) if name == "anchored" else ():
            loss = loss + 0.5 * F.mse_loss(module[:-1](x), other[:-1](x).detach())
        if name == "shrunk":
            loss = loss + 0.01 * module[:-2](x).square().sum(1).mean()
        optimizer.zero_grad()
        loss.backward()
        if name == "clipped":
            norm = torch.nn.utils.get_total_norm([w.grad for w in module.parameters()])
            for w, anchor in zip(module.parameters(), server.parameters()):
                w.grad = w.grad * min(1, 0.5 / norm) + 0.1 * (w - anchor).detach()
        optimizer.step()
        steps += 1
    return module, steps if name == "by_steps" else len(samples[0])


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_equals_a_plain_loop(name):
    run = assemble(*keys_for(name), "dtype=float64", "train.shuffle=false", "train.batch_size=8")
    server, lasts = module_of(run), [None] * 4
    optimizer = torch.optim.SGD(server.parameters(), lr=1, momentum=0.5 * (name == "by_steps"))
    for server_round in (1, 2, 3):
        run.train(server_round)
        results = [train_alone(name, server, lasts[c], samples_of(run, c)) for c in range(4)]
        lasts, counts = zip(*results)
        for key, w in server.named_parameters():
            mean = sum(n * each.get_parameter(key) for each, n in results) / sum(counts)
            w.grad = (w - mean).detach()
        optimizer.step()
    shared = (server[:-1] if name == "own_head" else server).state_dict()
    assert gap(run.strategy.model, shared) < 1e-12
    for client, weights in run.personal_models():
        assert gap(weights, lasts[client].state_dict() | shared) < 1e-12
    assert run.personalised == (name == "own_head")


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_keeps_the_contracts(name):
    assert not any(fedlab.check(*keys_for(name)).values())


def test_weights_of_its_own_are_refused_where_they_would_be_ignored():
    with pytest.raises(fedlab.RunError, match="every client counts the same"):
        assemble(*keys_for("by_steps"), "aggregator=median").train(1)


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("total = 0;", "total = 0", "shrunk.c does not compile"),
        ("return total", "return helper(total)", "shrunk.c does not compile.*helper"),
        ("double term", "double other", "shrunk.c defines no function named `term`"),
    ],
)
def test_a_fault_of_the_c_file_is_named(right, wrong, cause):
    breaches = fedlab.check(*keys_for("shrunk", TERM.replace(right, wrong)))
    assert re.search(cause, breaches["engine agreement"])


def test_the_check_sees_each_edit_of_a_terms_header():
    term = '#include "factor.h"\n' + TERM.replace("slopes[j] = 2 *", "slopes[j] += FACTOR *")
    for factor in (3, 2):
        Path("factor.h").write_text(f"#define FACTOR {factor}")
        breach = fedlab.check(*keys_for("shrunk", term))["engine agreement"]
        assert ("another gradient than its torch form" in (breach or "")) == (factor == 3)


@pytest.mark.parametrize(
    ("right", "wrong", "part"),
    [
        ("= 2 * settings", "= 9 * settings", "gradient"),
        ("return total", "return 2 * total", "loss"),
    ],
)
def test_a_run_does_not_train_on_a_term_that_differs_from_its_torch_form(right, wrong, part):
    (sound := assemble(*keys_for("shrunk"), "method.strength=0.3")).train(1)
    (
        slipped := assemble(*keys_for("shrunk", TERM.replace(right, wrong)), "method.strength=0.3")
    ).train(1)
    assert sound.engine.fallback is None
    assert f"another {part}" in slipped.engine.fallback
    assert gap(slipped.strategy.model, sound.strategy.model) < 1e-5
