import pytest

import fedlab
from tests.helpers import assemble, blobs, custom, gap, saved, trained

PATHS = {
    "fancy_sequential": "batched (dense layers)",
    "lazy": "batched (dense layers)",
    "Handwritten": "batched (vmap)",
    "FunctionalDropout": "batched (vmap)",
    "Tied": "batched (vmap)",
    "hooked": "batched (vmap)",
    "batch_norm": "one client at a time (it updates buffers",
    "RunningMean": "one client at a time (it updates buffers",
    "Branching": "one client at a time (vmap cannot run it",
    "BatchCentred": "one client at a time (its output for a sample depends on the rest",
    "Noisy": "one client at a time (it draws random numbers",
    "Recurrent": "one client at a time (it draws random numbers",
}


@pytest.mark.parametrize(("model", "path"), PATHS.items(), ids=PATHS)
def test_each_model_takes_its_path_and_computes_what_the_module_does(model, path):
    keys = (*custom(model), *saved(blobs([20, 3, 37, 16])), "dtype=float64")
    batched, plain = (
        trained(*keys, f"engine={engine}", rounds=2) for engine in ("local", "messages")
    )
    assert batched.engine.paths[0].startswith(path)
    assert gap(batched.snapshot(), plain.snapshot()) < 1e-10
    assert gap(batched.snapshot(), assemble(*keys).snapshot()) > 1e-3
    assert assemble(*keys, "dtype=float32").engine.paths[0].startswith(path)


def test_the_log_names_each_path(capsys):
    fedlab.run("method=local", "rounds=1")
    log = capsys.readouterr().err
    assert "Path for mlp [64]: batched (dense layers)" in log
    assert "Path for cnn [16] [64]: one client at a time (stacked convolutions" in log
