"""Claims about our reconstruction of RFL. We know of no theorem in its paper."""

import json
import re
from functools import cache

import numpy as np
import torch
from scipy.stats import special_ortho_group

from experiments.claims.shared import Sizes, configure, seeds
from fedlab.checking.stability import carry_on, distance, train
from fedlab.config.schema import Count, Seed
from fedlab.core.payload import Replies
from fedlab.method.prototypes import pack
from fedlab.rounds.federation import Federation
from fedlab.verify import Evidence, claim, main
from strategies.rfl import RFL
from strategies.rfl_export import rule_text

_SETTING = (
    "method=rfl model=mixed_mlp partition=classes clients=12 data.max_train=720 train.batch_size=20"
)


def _run(seed: int, keys: str = "", rounds: int = 10) -> Federation:
    return train(configure(f"{_SETTING} rounds={rounds} {keys}", seed))


def _server(run: Federation) -> RFL:
    assert isinstance(run.strategy, RFL)
    return run.strategy


def _evaluate_text(text: str, predicates: np.ndarray) -> np.ndarray:
    """A Boolean evaluator that knows only the exported text."""
    values = [
        predicates[:, int(j)] != bool(negated) for negated, j in re.findall(r"(NOT )?p(\d+)", text)
    ]
    return np.any(values, 0) if " OR " in text else np.all(values, 0)


@claim("theorem")
def exported_rules_equal_the_network(seed: Seed = 0, inputs: Count = 5000) -> Evidence:
    """The rules as text, with the exported calibration, fire exactly when the hard network does."""
    run = _run(seed)
    network, findings = _server(run).network, run.findings(10)
    assert findings is not None
    exported = json.loads(str(findings.files["rules.json"]))
    indices = {rule_text(network.rules(), r): r for r in range(network.rule_count)}
    z = np.random.default_rng(seed).standard_normal((inputs, network.width))
    normalised = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-5)
    wrong = np.zeros((2, len(exported["calibration"])))
    for a, calibration in enumerate(exported["calibration"]):
        predicates = normalised * calibration["gamma"] + calibration["beta"] > 0
        fires = network.fire(torch.from_numpy(z), torch.full((inputs,), a)).numpy()
        for text in (record["rule"] for record in exported["rules"]):
            flipped = text.removeprefix("NOT ") if text.startswith("NOT ") else f"NOT {text}"
            wrong[:, a] += [
                (_evaluate_text(t, predicates) != fires[:, indices[text]]).sum()
                for t in (text, flipped)
            ]
    return Evidence(
        f"disagreements over {len(exported['rules'])} rules",
        wrong[0],
        high=0,
        control=wrong[1],
        control_name="each rule's first literal is flipped",
        at=[calibration["architecture"] for calibration in exported["calibration"]],
    )


@claim("theorem")
def averaging_confuses_classes(
    seed: Seed = 0, clients: Sizes = (2, 5, 20), draws: Count = 30
) -> Evidence:
    """If m clients hold the same prototypes, each under its own random rotation, averaging them, as
    FedProto's server does, shrinks the mean squared distance between classes to 1/m."""
    rng = np.random.default_rng(seed)
    prototypes = torch.from_numpy(rng.standard_normal((10, 64)))

    def shrinkage(m: int, rotations: int) -> float:
        server, ratios = (
            Federation.assemble(configure(f"method=fedproto model=mlp clients={m}", seed)).strategy,
            [],
        )
        for _ in range(draws):
            turns = torch.from_numpy(special_ortho_group.rvs(64, rotations, rng)).view(-1, 64, 64)
            upload = pack(torch.ones(m, 10, dtype=torch.bool), prototypes @ turns.expand(m, -1, -1))
            server.aggregate([Replies(np.arange(m), ragged=upload)])
            ratios.append(float(server.state["prototypes"].var(0).sum() / prototypes.var(0).sum()))
        return m * float(np.mean(ratios))

    return Evidence(
        "m times the share of squared distance left",
        [shrinkage(m, m) for m in clients],
        low=0.9,
        high=1.1,
        control=[shrinkage(m, 1) for m in clients],
        control_name="one rotation for all",
        at=[f"m={m}" for m in clients],
    )


@claim("theorem")
def selection(seed: Seed = 0, rounds: Count = 10) -> Evidence:
    """Every rule that is sent covers at least half of its class's prototypes, fires more on them
    than on the others and votes for the class; no class has more than 8.
    """

    def violations(keys: str) -> list[float]:
        server = _server(_run(seed, keys, rounds))
        features, architectures, y = server.examples()
        fires, head = (
            server.network.fire(features, architectures).double(),
            server.network.parts()[2],
        )
        sent = server.sent(np.arange(len(server.setup.clients))).any(0)
        if not sent.any():
            raise ValueError("no rule was sent")
        found = np.zeros(4)
        for label, rule in sent.nonzero().tolist():
            own, other = fires[y == label, rule].mean(), fires[y != label, rule].mean()
            found += np.array(
                [own < 0.5, own <= other, head[label, rule] <= 0, sent[label].sum() > 8]
            )
        return found.tolist()

    return Evidence(
        "rules that break the condition",
        violations(""),
        high=0,
        control=violations("method.ablation=random_rules"),
        control_name="random rules",
        at=["coverage", "contrast", "vote", "count"],
    )


@claim("theorem")
def class_gating(seed: Seed = 0) -> Evidence:
    """Changing the rules of classes that a client does not hold changes no bit of its update.
    Each client runs alone here: in a stack, the others' rule counts set the padding, and with it
    the rounding.
    """

    def change(keys: str) -> float:
        models = []
        for meddle in (False, True):
            run = _run(seed, f"engine=messages {keys}", rounds=5)
            foreign, selected = ~run.strategy.state["holds"][0], run.strategy.state["selected"]
            if meddle:
                selected[foreign] = selected[foreign].roll(1, 0) | selected[~foreign][0]
            models.append(dict(carry_on(run, range(6, 7)).personal_models())[0])
        return max(float((models[0][name] - models[1][name]).abs().max()) for name in models[0])

    return Evidence(
        "largest change of a weight",
        change(""),
        high=0,
        control=change("method.ablation=no_gating"),
        control_name="a softmax over all classes",
    )


@cache
def _accuracy(keys: str, seed: int, rounds: int) -> float:
    return 100 * _run(seed, keys, rounds).evaluate(rounds)[0]["client_accuracy"]


@claim("empirical")
def rules_carry_the_gain(seed: Seed = 0, repeats: Count = 5, rounds: Count = 25) -> Evidence:
    """On digits, at one learning rate and with the head alone predicting, RFL is at least 5 points
    above local training after 25 rounds. That gain is faster learning: a higher learning rate gives
    local training as much. The method's page has the tuned comparison.
    """

    def gain(keys: str) -> float:
        pairs = [
            [_accuracy(f"train.lr=0.05 {k}", s, rounds) for k in ("method=local", keys)]
            for s in seeds(seed, repeats)
        ]
        return float(np.diff(pairs).mean())

    return Evidence(
        "paired gain over local training, in points",
        gain("method.vote=0"),
        low=5,
        control=gain("method.vote=0 method.ablation=permuted"),
        control_name="each round the classes' rule sets are permuted",
    )


@claim("theorem")
def weight_zero_is_local(seed: Seed = 0) -> Evidence:
    """With the rule term's weight at zero, RFL is local training, bit for bit."""
    local = _run(seed, "method=local", 4)
    without, with_rules = (distance(local, _run(seed, f"method.weight={w}", 4)) for w in (0, 1))
    return Evidence(
        "distance from local training", without, high=0, control=with_rules, control_name="weight 1"
    )


@claim("empirical")
def traffic_ignores_the_backbone(seed: Seed = 0, widths: Sizes = (16, 128, 1024)) -> Evidence:
    """Traffic does not follow the size of the backbone: it stays within a quarter of the
    smallest's.
    """

    def ratios(method: str) -> list[float]:
        totals = []
        for width in widths:
            run = _run(seed, f"method={method} model=mlp model.hidden=[{width},64]", 2)
            metrics = run.train(3)
            totals.append(metrics["bytes_up"] + metrics["bytes_down"])
        return [total / totals[0] for total in totals]

    return Evidence(
        "bytes per round over the smallest backbone's",
        ratios("rfl"),
        low=0.75,
        high=1.25,
        control=ratios("fedavg"),
        control_name="FedAvg",
        at=[f"width {width}" for width in widths],
    )


if __name__ == "__main__":
    main(__file__)
