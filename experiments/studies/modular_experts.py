"""The figures in docs/methods/modular-experts.md: four languages of Debian's fortunes.

python -m experiments.studies.modular_experts [ngram] [transformer] [adapters]

A pooled model trains on the experts' text, and its setting is chosen on the gate's text.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from matplotlib.figure import Figure

from centralized.modular_experts.expert import Expert
from centralized.modular_experts.loading import expert_from
from experiments.studies.study import FOLDER
from fedlab.checking.stability import train
from fedlab.composing.federated import compose
from fedlab.core.intervals import half_width
from fedlab.core.workers import repeatable_arithmetic
from fedlab.data.federated import FederatedData, Shards
from fedlab.rounds.federation import Federation
from strategies.modular_experts import ModularExperts

_SETTING = "method=modular_experts data=fortunes"
_NAMES = {
    "own": "own expert (an oracle)",
    "loss": "learnt gate",
    "uniform": "uniform gate",
    "router": "router",
}
_ONE, _TOTAL = "pooled, one expert's size", "pooled, the experts' total size"


@dataclass(frozen=True)
class Family:
    keys: str
    seeds: range
    pooled: dict[str, list[str]]  # settings to choose from; {one} and {total} are the sizes


def _ngrams(orders: tuple[int, ...], entries: str) -> list[str]:
    return [
        f"model.order={order} model.smoothing={smoothing} model.max_entries={entries}"
        for order, smoothing in itertools.product(orders, (3, 10, 30))
    ]


FAMILIES = {
    "ngram": Family(
        "model=ngram",
        range(5),
        {
            _ONE: _ngrams((3, 4), "{one}"),
            "pooled trigram, unpruned": _ngrams((3,), "null"),
            _TOTAL: _ngrams((4, 5), "{total}"),
        },
    ),
    "transformer": Family(
        "model=transformer model.width=32 method.pool=1000 method.distil_sequences=400",
        range(3),
        {_ONE: ["model.width=32"], _TOTAL: ["model.width=72"]},
    ),
    "adapters": Family(
        "model=pretrained model.source=distilbert/distilgpt2 model.lora=4 data.length=16 "
        "data.max_sequences=400 method.pool=50 method.distil_sequences=20 "
        "method.hidden=2 method.gate_lr=0.002",  # a larger gate learns so small a pool by heart
        range(3),
        {_TOTAL: ["model.lora=16"]},
    ),
}


def size_of(expert: Expert) -> int:
    """Stored counts, or trained weights."""
    return (
        len(expert.get_buffer("counts"))
        if hasattr(expert, "counts")
        else sum(w.numel() for w in expert.parameters() if w.requires_grad)
    )


def pooled_model(keys: list[str], data: FederatedData) -> Expert:
    """The same client code, for one client that holds everybody's text."""
    splits = {name: Shards(s.x, s.y, s.sizes.sum(keepdims=True)) for name, s in data.splits.items()}
    federation = Federation.assemble(
        compose(keys), data=replace(data, splits=splits, clients=["all"])
    )
    (reply,), _ = federation.engine.exchange(federation.server.training_request(1))
    return expert_from(
        federation.setup.architectures[0], {n: r.rows for n, r in reply.ragged.items()}
    )


def by_domain(shards: Shards) -> Iterator[torch.Tensor]:
    yield from shards.x.split(shards.sizes.tolist())


def domain_losses(model: Expert, shards: Shards) -> list[float]:
    return [-float(model.token_scores(x).mean()) for x in by_domain(shards)]


def gradient_cosines(model: Expert, shards: Shards) -> list[float]:
    """The mean cosine between the gradients on half of one domain's text and half of another's,
    and between the two halves of one domain. The second is what noise alone allows.
    """

    def gradient(x: torch.Tensor) -> torch.Tensor:
        parts = torch.autograd.grad(
            -model(x).mean(), [w for w in model.parameters() if w.requires_grad]
        )
        return torch.nn.functional.normalize(torch.cat([part.flatten() for part in parts]), dim=0)

    first, second = (
        torch.stack([gradient(x[half::2]) for x in by_domain(shards)]) for half in (0, 1)
    )
    cosines, same = first @ second.T, torch.eye(len(first), dtype=torch.bool)
    return [float(cosines[~same].mean()), float(cosines[same].mean())]


def one_seed(family: Family, seed: int) -> dict[str, dict[str, list[float]]]:
    keys = [*_SETTING.split(), *family.keys.split(), f"seed={seed}"]
    run = train(compose(keys))
    findings, splits = run.findings(run.setup.config.rounds), run.data.splits
    assert isinstance(run.strategy, ModularExperts)
    assert findings is not None
    domains = json.loads(str(findings.files["domains.json"]))["domains"]
    sizes = [size_of(expert) for expert in run.strategy.mixture().experts]
    losses = {name: [each[key] for each in domains.values()] for key, name in _NAMES.items()}
    size = {name: [sum(sizes)] for name in losses}
    facts = {
        "total mass": [run.strategy.mass()],
        "router's largest gap": [findings.metrics["router_gap"]],
    }
    for name, settings in family.pooled.items():
        filled = (s.format(one=max(sizes), total=sum(sizes)).split() for s in settings)
        models = [pooled_model([*keys, *setting], run.data) for setting in filled]
        best = min(models, key=lambda model: max(domain_losses(model, splits["gate"])))
        losses[name], size[name] = domain_losses(best, splits["test"]), [size_of(best)]
        if list(best.parameters()):
            facts[f"gradient cosine across and within domains, {name}"] = gradient_cosines(
                best, splits["gate"]
            )
    return {"losses": losses, "size": size, "facts": facts}


def report(name: str, family: Family) -> dict[str, np.ndarray]:
    results = [one_seed(family, seed) for seed in family.seeds]
    losses = {
        model: np.array([r["losses"][model] for r in results]) for model in results[0]["losses"]
    }
    print(
        f"## {name}, {len(results)} seeds\n\n| Model | Size | de | en | es | it | Worst | Minus "
        "learnt gate |"
    )
    print("|---" * 8 + "|")
    for model, values in losses.items():
        gaps = values.max(1) - losses["learnt gate"].max(1)
        cells = [
            f"{np.mean([r['size'][model] for r in results]):,.0f}",
            *(f"{v:.3f}" for v in values.mean(0)),
        ]
        print(
            f"| {model} | {' | '.join(cells)} | {values.max(1).mean():.3f} | {gaps.mean():+.3f} ± "
            f"{half_width(gaps):.3f} |"
        )
    for fact in results[0]["facts"]:
        print(
            f"\n{fact}, by seed: {np.round([r['facts'][fact] for r in results], 4).tolist()}",
            flush=True,
        )
    return {model: values.mean(0) for model, values in losses.items()}


def plot(families: dict[str, dict[str, np.ndarray]]) -> Figure:
    """Test mixtures that run from one language alone through the balanced one to the next."""
    figure = Figure(figsize=(5.5 * len(families), 3.8), layout="tight")
    corners = [each for corner in np.eye(4) for each in (corner, np.full(4, 0.25))][:-1]
    path = np.vstack(
        [np.linspace(a, b, 10, endpoint=False) for a, b in itertools.pairwise(corners)]
        + [corners[-1]]
    )
    for axes, (name, losses) in zip(
        figure.subplots(1, len(families), squeeze=False)[0], families.items()
    ):
        for model in (m for m in ("learnt gate", "uniform gate", _ONE, _TOTAL) if m in losses):
            axes.plot(path @ losses[model], "--" if "uniform" in model else "-", label=model)
        axes.set_xticks(range(0, len(path), 10), ["de", "even", "en", "even", "es", "even", "it"])
        axes.set(xlabel="test mixture", ylabel="nats per token", title=name)
        axes.legend(fontsize=8)
    return figure


def main(names: list[str]) -> None:
    if unknown := set(names) - set(FAMILIES):
        sys.exit(f"There is no study {unknown.pop()}. The studies are {', '.join(FAMILIES)}.")
    with repeatable_arithmetic():
        figure = plot({name: report(name, FAMILIES[name]) for name in names or FAMILIES})
    FOLDER.mkdir(parents=True, exist_ok=True)
    figure.savefig(FOLDER / "modular-experts.png")
    print(f"Picture: {FOLDER / 'modular-experts.png'}")


if __name__ == "__main__":
    main(sys.argv[1:])
