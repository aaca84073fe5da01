"""After the last round: distil the router, score it on the clients, and write samples."""

import math
from typing import Any

from torch import Tensor

from centralized.modular_experts.mixture import Mixture
from centralized.modular_experts.router import distil
from centralized.modular_experts.tokenizers import tokenizer_for
from fedlab.core.findings import Cell
from fedlab.core.randomness import Stream
from fedlab.core.screening import require_scalars
from fedlab.methods import (
    Broadcast,
    Findings,
    Inspect,
    Setup,
    Table,
    Tensors,
    prefixed,
)
from fedlab.support import stored_json

_SHOWN = 6
_CANDIDATES = 16
_MODELS = {
    "loss": "Learnt gate",
    "uniform": "Uniform gate",
    "router": "Router",
    "own": "Own expert",
}

_MOST_MASS = 1.2
_OVERFITTED = (
    " That mass is far above 1, so the gate has probably learnt its pool of samples by heart. "
    "Raise method.pool, or lower method.hidden and method.gate_lr."
)


def distil_and_describe(
    setup: Setup,
    options: Any,
    mixture: Mixture,
    uploads: list[Tensors],
    mass: float,
    inspect: Inspect,
) -> Findings:
    rng, tokenizer = Stream.of(setup.config.seed).child("distil"), tokenizer_for(setup.config.model)
    corpus = mixture.sample(options.distil_sequences, rng.child("corpus"))
    router = distil(mixture.token_scores(corpus), options.distil_steps, rng.child("router"))

    content = Broadcast(prefixed("gate", mixture.gate) | prefixed("router", router))
    domains = {}
    sums = {name: f"test/{name}" for name in _MODELS}
    replies = inspect(lambda _: content, lambda reply: require_scalars(reply, *sums.values()))
    for reply in sorted(replies, key=lambda reply: reply.clients[0]):
        scalars = reply.scalars
        losses = {name: float(scalars[key] / scalars["test/samples"]) for name, key in sums.items()}
        losses["loss"] += math.log(mass) / mixture.length
        domains[setup.clients[reply.clients[0]]] = losses

    rows: list[list[Cell]] = [
        [name, *(f"{v:.4f}" for v in each.values())] for name, each in domains.items()
    ]
    tables = [Table("Loss by domain", ["Domain", *_MODELS.values()], rows)]
    if setup.may_show_samples:  # an expert repeats what its text says often
        tables.append(_samples(setup, mixture, router, corpus, rng))
    record = {
        "unit": f"nats per {tokenizer.unit}",
        "mass": mass,
        "domains": domains,
    }
    return Findings(
        "Experts",
        f"Losses are test nats per {tokenizer.unit}; the learnt gate's is divided by its total "
        f"mass of {mass:.4f}. A domain's own expert is an oracle: it is told the domain."
        + _OVERFITTED
        * (mass > _MOST_MASS),
        tables,
        {
            "domains.json": stored_json.text(record),
            "router.safetensors": router,
            **{f"personal/expert-{k}.safetensors": flat for k, flat in enumerate(uploads)},
        },
        {
            "uniform_worst_loss": max(each["uniform"] for each in domains.values()),
            "router_worst_loss": max(each["router"] for each in domains.values()),
            "router_gap": max(abs(each["router"] - each["loss"]) for each in domains.values()),
        },
    )


def _samples(setup: Setup, mixture: Mixture, router: Tensors, corpus: Tensor, rng: Stream) -> Table:
    drawn = {
        "Exact sampling": corpus[:_SHOWN],
        "Resampling": mixture.resample(_SHOWN, _CANDIDATES, rng.child("resample")),
        "Router": mixture.generate(router, corpus.new_empty(_SHOWN, 0), rng.child("generate")),
    }
    tokenizer = tokenizer_for(setup.config.model)
    rows: list[list[Cell]] = []
    for way, x in drawn.items():
        authors = mixture.scores(x).argmax(1).tolist()
        rows += [
            [tokenizer.decode(row), way, setup.clients[k]] for row, k in zip(x.tolist(), authors)
        ]
    return Table("Samples", ["Text", "Drawn by", "Likeliest expert"], rows)
