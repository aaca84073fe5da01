import pytest

import fedlab
from tests.helpers import assemble, blobs, custom, gap, saved, trained

PATHS = {
    "fancy_sequential": "batched (dense layers)",  # the kernels lack a layer that is used twice
    "lazy": "batched (dense layers, compiled)",
    "FunctionalRelu": "batched (dense layers, compiled)",
    "Handwritten": "batched (vmap)",
    "FunctionalDropout": "batched (vmap)",
    "Tied": "batched (vmap)",
    "hooked": "batched (vmap)",
    "batch_norm": "one client at a time (it updates buffers",
    "RunningMean": "one client at a time (it updates buffers",
    "Branching": "one client at a time (vmap cannot run it",
    "BranchingOnSize": "one client at a time (its output for a sample depends on the rest",
    "BatchCentred": "one client at a time (its output for a sample depends on the rest",
    "batch_statistics_behind_zeros": "one client at a time (its output for a sample depends",
    "PaddedEmbedding": "one client at a time (its embedding has a padding index",
    "Attention": "one client at a time (vmap cannot differentiate fused attention",
    "MaxNorm": "one client at a time (vmap cannot run it",
    "Squeezing": "batched (vmap)",
    "SqueezingEarly": "one client at a time (it cannot train on a batch of one",
    "Noisy": "one client at a time (it draws random numbers",
    "Recurrent": "one client at a time (vmap cannot run recurrent layers",
}


@pytest.mark.parametrize(("model", "path"), PATHS.items(), ids=PATHS)
def test_each_model_takes_its_path_and_computes_what_the_module_does(model, path):
    keys = (*custom(model), *saved(blobs([20, 3, 33, 16, 1])), "dtype=float64")
    batched, plain = (
        trained(*keys, f"engine={engine}", rounds=2) for engine in ("local", "messages")
    )
    assert batched.engine.paths[0].startswith(path)
    assert gap(batched.snapshot(), plain.snapshot()) < 1e-10
    assert gap(batched.snapshot(), assemble(*keys).snapshot()) > 1e-3
    assert assemble(*keys, "dtype=float32").engine.paths[0].startswith(path)


def test_the_trial_compares_gradients_too(monkeypatch):
    monkeypatch.setattr("fedlab.stacking.choose._Watch.__torch_function__", pass_on)
    federation = assemble(*custom("PaddedEmbedding"), *saved(blobs([9, 9])))
    assert "its gradients differ under vmap" in federation.engine.paths[0]


def pass_on(self, func, types, args=(), kwargs=None):
    return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("engine", ["engine=local", "engine=messages"])
@pytest.mark.parametrize("model", ["Attention", "Squeezing", "MaxNorm"])
def test_awkward_models_train_under_attack_and_scoring_changes_no_weight(model, engine):
    federation = assemble("method=fal", *custom(model), *saved(blobs([17, 1])), engine)
    assert "failed_clients" not in federation.train(1)
    before = {name: value.clone() for name, value in federation.snapshot().items()}
    assert "unscored_clients" not in federation.evaluate(1)[0]
    assert gap(federation.snapshot(), before) == 0


def test_a_stack_that_fails_only_as_a_stack_falls_back_to_the_module(monkeypatch, caplog):
    keys = (*custom("Handwritten"), *saved(blobs([9, 20])), "dtype=float64")
    expected, federation = trained(*keys, rounds=1).snapshot(), assemble(*keys)
    monkeypatch.setattr("fedlab.stacking.general.VmapNetwork.forward", lambda *_: 1 / 0)
    assert "failed_clients" not in federation.train(1)
    assert gap(federation.snapshot(), expected) < 1e-12
    assert "its clients ran alone: ZeroDivisionError" in caplog.text


def test_the_log_names_each_path(capsys):
    fedlab.run("method=local", "rounds=1")
    log = capsys.readouterr().err
    assert "Path for mlp [64]: batched (dense layers, compiled)" in log
    assert "Path for cnn [16] [64]: batched (convolutions, compiled)" in log
