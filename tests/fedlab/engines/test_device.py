"""The code that `device=cuda` runs, on a stand-in that keeps a GPU's rules."""

from pathlib import Path

import pytest
import torch

from fedlab.composing.federated import compose
from fedlab.core.workers import repeatable_arithmetic
from fedlab.engines.ray_cluster import gpu_share
from fedlab.rounds.federation import Federation
from tests import device
from tests.helpers import METHODS, OTHER_METHODS, VARIANTS, blobs, custom, gap, saved
from tests.own_work.reference import CASES as OWN_WORK

CASES = METHODS | VARIANTS | {
    "adam": ["train.optimizer=adam", "model.dropout=0.2"],
    "vmap": custom("Handwritten"),
    "batch_norm": custom("batch_norm"),
    "convolutions": custom("convolutions"),
    "normalised_convolutions": [
        *custom("normalised_convolutions"), "train.batch_size=8", "train.momentum=0.9"
    ],
    "attacked_batch_norm": [*METHODS["fal"], *custom("batch_norm"), "train.batch_size=8"],
    "steps_with_batch_norm": [*custom("batch_norm"), "train.batch_size=8", "train.steps=4"],
    "spilled": ["method=local", "states.memory_mb=0.01"],
    "median": ["aggregator=median", "faults.clients=1"],
    "krum": ["aggregator=krum", "aggregator.faulty=0"],
    "privacy": ["privacy=dp", "privacy.seeded=true", "data.schema=schema.yaml"],
    "topk": ["compression=topk"],
    "quantise": ["compression=quantise"],
}  # fmt: skip


@pytest.fixture(autouse=True)
def any_device(monkeypatch):
    monkeypatch.setattr("fedlab.rounds.federation.check_device", lambda _: None)


def on(name, *keys):
    config = compose(["workers=1", "dtype=float64", *keys])
    return Federation.assemble(config.model_copy(update={"device": name}))


def outcome(name, keys):
    federation = on(name, *keys)
    rows = [federation.train(1), federation.train(2), federation.evaluate(2)[0]]
    federation.findings(2)
    tensors = federation.snapshot()
    kinds = {
        value.device.type for n, value in tensors.items() if n.startswith(("model", "clients"))
    }
    assert kinds == {torch.device(name).type}
    if name != "cpu" and "method=modular_experts" not in keys and "data=custom" not in keys:
        assert all(path.startswith("batched") for path in federation.engine.paths)
    scores = {f"{n}/{k}": torch.tensor(v) for n, row in enumerate(rows) for k, v in row.items()}
    return {n: value.cpu() for n, value in tensors.items() if value.numel()} | scores


def keys_of(case):
    if case in OTHER_METHODS:
        return OTHER_METHODS[case]
    Path("schema.yaml").write_text("classes: [0, 1, 2]")
    model = [] if "model=custom" in CASES[case] else ["model=mlp", "model.hidden=[8]"]
    return [*model, *CASES[case], *saved(blobs([20, 3, 9, 16]))]


@pytest.mark.parametrize("case", [*CASES, *OTHER_METHODS])
def test_a_method_keeps_to_the_device_and_gives_the_same_result(case, caplog):
    expected = outcome("cpu", keys_of(case))
    with device.Device():
        assert gap(outcome(device.NAME, keys_of(case)), expected) < 1e-8
    assert not [record for record in caplog.records if record.exc_info or "stack" in record.msg]


@pytest.mark.parametrize("model", ["convolutions", "normalised_convolutions"])
def test_convolutions_stack_on_a_device_as_far_as_their_maps_fit(model, monkeypatch):
    keys = (*custom(model), *saved(blobs([16] * 12, shape=(40,))), "train.batch_size=16")
    weights, maps = 4 * 10 + 41 * 3, 4 * 40  # of a client, and of a sample
    monkeypatch.setattr("fedlab.engines.stacks.GPU_STACK", 4 * (weights + 16 * 3 * maps))
    with device.Device():
        federation = on(device.NAME, *keys)
        replies = list(federation.engine.exchange(federation.server.training_request(1))[0])
    assert federation.engine.paths[0].startswith("batched (vmap")
    assert [len(stack.clients) for stack in replies] == [3, 3, 3, 3]


def test_a_gpus_kernels_are_exact_and_repeat_during_a_run_alone(monkeypatch):
    def settings():
        backends = torch.backends
        precisions = (each.fp32_precision for each in (backends.cudnn.conv, backends.cuda.matmul))
        return torch.are_deterministic_algorithms_enabled(), backends.cudnn.benchmark, *precisions

    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.backends.cudnn.benchmark", True)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    before = settings()
    with repeatable_arithmetic():
        assert settings() == (True, False, "ieee", "ieee")
    assert settings() == before


@pytest.mark.parametrize("case", ["fedavg", "scaffold", "fal", "zo", "rfl", "adam", "batch_norm"])
def test_more_clients_and_more_steps_bring_no_more_waiting(case):
    waits = []
    for sizes in ([6] * 3, [20] * 6):
        keys = (*keys_of(case), *saved(blobs(sizes, shape=(40,))))
        with device.Device() as watch:
            federation = on(device.NAME, *keys)
            federation.train(1)
            watch.waits.clear()
            watch.bytes_moved = 0
            federation.train(2)
            federation.evaluate(2)
        waits.append(+watch.waits)
    assert waits[0] == waits[1]
    assert waits[0]
    if case in ("fedavg", "scaffold", "batch_norm"):  # the others send their noise or rules
        assert watch.bytes_moved < federation.data.splits["train"].x.nbytes / 4


def test_rays_actors_all_fit_on_the_gpus():
    for gpus, actors in [(1, 3), (2, 3), (3, 4), (3, 16), (8, 2)]:
        assert gpus * int(1 / gpu_share(gpus, actors) + 1e-9) >= actors  # a share spans no two
    assert (gpu_share(0, 4), gpu_share(2, 3)) == (0, 0.5)


ON_DEVICE = {
    "multilabel": ["method=local", "train.class_weights=balanced", "train.steps=2", "train.clip=1"],
    "segmentation": ["augment.crop=1", "augment.flip=true", "augment.mean=0.1"],
    "one_logit": ["eval.metrics=[auroc,macro_f1,calibration_error]", "eval.unseen_clients=0.3"],
    **{name: [] for name in ("survival", "records", "several_outputs", "weighted_loss")},
}


@pytest.mark.parametrize("name", ON_DEVICE)
def test_a_users_own_work_keeps_to_the_device(name, caplog, monkeypatch):
    # The stand-in exists in this thread only.
    monkeypatch.setattr("fedlab.data.lazy.LazyShards.prefetches", lambda *_, **__: False)
    keys = [key for key in OWN_WORK[name].overrides() if key != "dtype=float64"] + ON_DEVICE[name]
    expected = outcome("cpu", keys)
    with device.Device():
        assert gap(outcome(device.NAME, keys), expected) < 1e-10
    assert "ran alone" not in caplog.text
