import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from fedlab.composing.federated import compose
from fedlab.rounds.federation import Federation

ZOO = Path(__file__).with_name("zoo.py")
COMMAND = str(Path(sys.executable).with_name("fedlab"))

# Every method, and each variant with arithmetic of its own, small enough to be quick.
METHODS = {
    "fedavg": ["method=fedavg"],
    "local": ["method=local"],
    "scaffold": ["method=scaffold"],
    "fedrep": ["method=fedrep", "method.head_epochs=1"],
    "rfl": ["method=rfl"],
    "fedproto": ["method=fedproto"],
    "fml": ["method=fml", "method.proxy_hidden=[8]"],
    "fal": ["method=fal", "attack.steps=2", "eval.attack.steps=3"],
    "fgsm_l2": ["method=fal", "attack.kind=fgsm", "attack.norm=l2", "eval.attack.steps=3"],
    "moreau": ["method=fal_moreau", "attack.steps=2", "eval.attack.steps=3"],
    "moreau_accurate": [
        *("method=fal_moreau", "method.solver=accurate", "method.inner_steps=6"),
        *("attack.steps=2", "eval.attack.steps=3"),
    ],
    "zo": ["method=fal_zo", "method.directions=3", "attack.steps=2", "eval.attack.steps=3"],
    "zo_random": [
        *("method=fal_zo", "method.directions=3", "method.attack_estimator=random"),
        *("attack.steps=2", "attack.norm=l2", "eval.attack.steps=3"),
    ],
}

ATTACK_VARIANTS = ("fgsm_l2", "moreau_accurate", "zo_random")

# FedAvg with another step on one side. The contracts and their own tests cover them.
VARIANTS = {
    name: [f"method={name}"] for name in ("fedprox", "fedavgm", "fedadam", "fedyogi", "pooled")
}

# The further baselines, which tests/baselines holds to their papers.
BASELINES = {
    name: [f"method={name}"]
    for name in (
        *(
            "fednova",
            "feddyn",
            "moon",
            "qfedavg",
            "ifca",
            "fedper",
            "lg_fedavg",
            "fedbn",
            "fedbabu",
        ),
        *(
            "finetune",
            "ditto",
            "pfedme",
            "per_fedavg",
            "apfl",
            "fedala",
            "fedgh",
            "feddistill",
            "fedkd",
        ),
    )
}
BASELINES["salaad_federated"] = ["method=salaad_federated"]
BASELINES["fedtgp"] = ["method=fedtgp", "method.server_epochs=3"]

ASYNCHRONOUS = {name: [f"method={name}"] for name in ("fedasync", "fedbuff")}

# The methods that train no classifier, and need every client in every round.
OTHER_METHODS = {
    "multitask": [
        *("method=multitask", "method.phase_one=2", "method.start_scale=0.5"),
        *("data.dimension=12", "data.samples=30", "clients=6"),
    ],
    "modular_experts": [
        *("method=modular_experts", "data.max_sequences=80", "data.length=12", "method.pool=40"),
        *("method.distil_sequences=20", "method.distil_steps=5", "method.batch_size=6"),
    ],
}
OTHER_METHODS["neural_experts"] = [
    *OTHER_METHODS["modular_experts"],
    *("model=transformer", "model.width=8", "train.epochs=1"),
]
OTHER_METHODS["cfl_federated"] = ["method=cfl_federated", "data.rows=80", "clients=3"]

# The methods for adapters, whose tests are in tests/fine_tuning.
LORA_METHODS = {name: [f"method={name}"] for name in ("ffa_lora", "fedex_lora", "fedsa_lora")}
LORA_METHODS["flex_lora"] = ["method=flex_lora", "model.lora=[1,3,2]"]

# The single-node methods, as small as their recipes go.
RECIPES = {
    "cfl": ["method=cfl", "method.baselines=false"],
    "ha_imvc": [
        *("method=ha_imvc", "method.repeats=2", "method.baselines=false", "method.iterations=1"),
        *("method.anchors=20", "data.views=[profiles,pixels]"),
    ],
    "stackelberg": ["method=stackelberg", "method.steps=2", "method.repeats=2"],
    "rpo": [
        *(
            "method=rpo",
            "method.steps=64",
            "method.horizon=8",
            "method.n_envs=4",
            "method.rate_factors=1",
        ),
        *(
            "method.hidden=[8]",
            "method.repeats=2",
            "method.baselines=false",
            "data.environment=arm",
        ),
    ],
    "salaad": [
        *("method=salaad", "method.steps=20", "method.batch_size=64", "method.learning_rates=0.01"),
        *("method.budgets=0.3", "model.width=16", "model.layers=1", "data.length=8"),
    ],
}

PRETRAINED = {
    "slash": ["method=slash", "method.gammas=[0.3,0.6]"],
    "belief_dynamics": [
        *("method=belief_dynamics", "method.shots=[0,1]", "method.magnitudes=[-1,0,1]"),
        *("method.contexts=2", "method.queries=1", "method.pairs=2", "method.validation=2"),
        *("method.layers=1", "method.baselines=false"),
    ],
    "aeca": ["method=aeca"],
    "bg_mcts": ["method=bg_mcts", "method.budgets=600", "data.runs=6"],
    "keyvt": [
        *("method=keyvt", "method.views=2", "method.keep=0.25", "method.max_tokens=2"),
        "data.frames=3",
    ],
}

# Their recipes have tests of their own.
POST_TRAINING = ("truthrl", "diverse_failure", "disppo", "defacto")
SINGLE_NODE = (*RECIPES, *PRETRAINED, *POST_TRAINING, "cyberteam")


def cases(named, *rare):
    """For `parametrize`. Those in `rare` repeat a path that the others take, so they are left to
    `make matrix`.
    """
    named = named if isinstance(named, dict) else {name: name for name in named}
    assert set(rare) < set(named)
    return [
        pytest.param(value, id=name, marks=[pytest.mark.matrix] * (name in rare))
        for name, value in named.items()
    ]


def custom(name):
    return ["model=custom", f"model.factory={ZOO}:{name}"]


def blobs(sizes, classes=3, shape=(6,), seed=0):
    """Arrays for an .npz: Gaussian classes in [0, 1], held by clients of the given sizes."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0.2, 0.8, (classes, *shape))

    def draw(count):
        y = rng.permutation(np.arange(count) % classes)
        return (centres[y] + 0.12 * rng.standard_normal((count, *shape))).clip(0, 1), y

    (x, y), (x_test, y_test) = draw(sum(sizes)), draw(60)
    client = np.repeat(np.arange(len(sizes)), sizes)
    return {"x": x, "y": y, "client": client, "x_test": x_test, "y_test": y_test}


def saved(arrays, name="data.npz"):
    np.savez(name, **arrays)
    return ["data=file", f"data.path={name}"]


def assemble(*overrides, method=None):
    return Federation.assemble(compose(["workers=1", *overrides]), method)


def trained(*overrides, rounds):
    federation = assemble(*overrides)
    for server_round in range(1, rounds + 1):
        federation.train(server_round)
    return federation


def module_of(federation, weights=None, architecture=0):
    """A plain torch module with the given weights, or with the initial ones."""
    template = federation.setup.architectures[architecture]
    module = copy.deepcopy(template.module)
    if weights is not None:
        module.load_state_dict(template.state_dict(weights))
    return module


def samples_of(federation, client, split="train"):
    shards = federation.data.splits[split]
    rows = slice(shards.starts[client], shards.starts[client] + shards.sizes[client])
    return shards.x[rows], shards.y[rows]


def gap(first, second):
    """The largest difference between two mappings of tensors."""
    assert first.keys() == second.keys()
    assert first
    differences = [(first[name].double() - second[name].double()).abs().max() for name in first]
    return float(torch.stack(differences).max())


def rows_of(folder, drop=("seconds",)):
    lines = (Path(folder) / "metrics.jsonl").read_text().splitlines()
    return [{k: v for k, v in json.loads(line).items() if k not in drop} for line in lines]


def contents(folder, pattern="*"):
    folder = Path(folder)
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob(pattern) if p.is_file()}


def command(*arguments, **options):
    return subprocess.run(
        [COMMAND, *arguments], capture_output=True, text=True, timeout=240, **options
    )


def tiny_language_model(folder, architecture, letters="abcdWXYZ "):
    import tokenizers
    import transformers

    vocabulary = {token: index for index, token in enumerate(["<s>", *letters])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>"
    ).save_pretrained(folder)
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=16, max_position_embeddings=16, **sizes
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
