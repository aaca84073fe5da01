import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.utils.estimator_checks import parametrize_with_checks

import fedlab
from centralized.multitask import SharedRepresentationRegressor
from tests.helpers import assemble, saved, trained
from tests.tables import as_csv


def planted(sizes=(30, 55, 18, 41, 70, 26), noise=0.1):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((8, 2)))[0]
    truth, tasks = (
        rng.standard_normal((len(sizes), 2)) @ basis.T,
        np.repeat(np.arange(len(sizes)), sizes),
    )
    x = rng.standard_normal((len(tasks), 8))
    y = (x * truth[tasks]).sum(1) + noise * rng.standard_normal(len(tasks))
    return x, y, np.array(list("abcdef"))[tasks], truth


def as_file(x, y, tasks):
    return saved({"x": x, "y": y, "client": tasks, "x_test": x, "y_test": y, "client_test": tasks})


# Most of the checks fit inputs with a mean of 100, on which the default step diverges and says so.
@parametrize_with_checks([SharedRepresentationRegressor(step=1e-5, start_scale=1)])
def test_scikit_learns_checks(estimator, check):
    if check.func.__name__ == "check_regressors_train":
        estimator = SharedRepresentationRegressor()
    check(estimator)


@pytest.mark.parametrize("engine", ["local", "messages"])
def test_the_estimator_equals_the_federated_run(engine):
    x, y, tasks, _ = planted()
    keys = (
        "model.rank=2",
        "method.phase_one=20",
        "method.start_scale=0.3",
        "seed=3",
        "dtype=float64",
    )
    result = fedlab.run(
        "method=multitask", *as_file(x, y, tasks), *keys, "rounds=41", f"engine={engine}"
    )
    ours = SharedRepresentationRegressor(
        2, n_iter=40, phase_one=20, start_scale=0.3, random_state=3
    )
    ours.fit(x, y, tasks)
    loaded = SharedRepresentationRegressor.from_run(result.folder)
    assert np.abs(loaded.components_ - ours.components_).max() < 1e-10
    assert np.abs(loaded.heads_ - ours.heads_).max() < 1e-10
    assert result.metrics["loss"] == pytest.approx(np.mean((loaded.predict(x, tasks) - y) ** 2))
    assert "accuracy" not in result.metrics
    assert result.summary["architectures"][0]["path"].startswith("batched") == (engine == "local")


def test_a_step_of_phase_two_is_autograds():
    x, y, tasks, _ = planted()
    keys = ("method=multitask", "model.rank=2", "method.phase_one=3", "method.start_scale=0.5")
    federation = trained(*keys, *as_file(x, y, tasks), "dtype=float64", rounds=5)
    server, owners = federation.strategy, np.unique(tasks, return_inverse=True)[1]
    basis, heads = (
        w.clone().requires_grad_() for w in (*server.model.values(), server.state["heads"])
    )
    residuals = (torch.tensor(x) * (heads @ basis)[owners]).sum(1) - torch.tensor(y)
    loss = (residuals.square() / torch.tensor(np.bincount(owners)[owners])).sum() / 2
    (loss + (basis @ basis.T - heads.T @ heads).square().sum() / 8).backward()
    moments = np.array([x[owners == t].T @ y[owners == t] / sum(owners == t) for t in range(6)])
    step = 0.3 / np.linalg.svd(moments)[1][0]
    federation.train(6)
    assert torch.allclose(
        server.model["representation.weight"], basis - step * basis.grad, atol=1e-12
    )
    assert torch.allclose(server.state["heads"], heads - step * heads.grad, atol=1e-12)


def test_it_recovers_the_tasks_and_transfers_to_one_with_fewer_samples_than_inputs():
    x, y, tasks, truth = planted(noise=0)
    old = tasks != "f"
    model = SharedRepresentationRegressor(2, n_iter=1500).fit(x[old], y[old], tasks[old])
    model.add_task("f", x[~old][:3], y[~old][:3])
    np.testing.assert_allclose(model.coef_, truth, atol=1e-6)
    assert model.score(x, y, tasks) == pytest.approx(1)
    np.testing.assert_allclose(model.predict(x[~old], "f"), y[~old], atol=1e-5)


def test_bad_input_is_named():
    x, y, tasks, _ = planted()
    model = SharedRepresentationRegressor(2).fit(x, y, tasks)
    for call, message in (
        (lambda: model.predict(x), "say which"),
        (lambda: model.predict(x, "z"), "Unknown task 'z'"),
        (lambda: model.predict(x, tasks[:3]), "one task for each"),
        (lambda: model.add_task("a", x, y), "already a task"),
        (lambda: model.fit(x, y, np.full(len(x), np.nan)), "missing value"),
        (lambda: SharedRepresentationRegressor(step=50).fit(x, y, tasks), "diverged"),
        (lambda: SharedRepresentationRegressor(rank=0).fit(x, y), "rank == 0"),
        (lambda: SharedRepresentationRegressor.from_run("nowhere"), "no finished run"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_labelled_images_become_whitened_binary_tasks():
    federation = trained("method=multitask", "data=digits", "clients=20", "model.rank=9", rounds=60)
    train = federation.data.splits["train"]
    assert torch.allclose(train.x.T.cov(), torch.eye(train.x.shape[1]), atol=1e-3)
    assert train.y.unique().tolist() == [-1, 1]
    assert federation.evaluate(60)[0]["accuracy"] > 0.7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("model=mlp", "takes shared_linear"),
        ("data=fortunes", "does not go with method=multitask"),
        ("model.rank=101", "more than the 100 inputs"),
        ("data.rank=30", "more than data.dimension or the 20 clients"),
        ("attack.eps=0.1", "Attacks are for classifiers"),
        ("data=file data.path=data.npz", "each row's task"),
    ],
)
def test_a_run_that_cannot_work_is_refused(keys, message):
    saved({"x": np.eye(40), "y": np.arange(40) / 7})
    with pytest.raises(fedlab.InputError, match=message):
        assemble("method=multitask", *keys.split())


def test_the_libraries_load_no_flower():
    libraries = "centralized.multitask, centralized.modular_experts"
    code = f"import sys, {libraries}; assert 'flwr' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], timeout=240).returncode == 0


def test_inputs_that_are_far_from_white_get_a_note():
    x, y, tasks, _ = planted()
    for inputs, notes in ((x, 0), (x + 3, 1), (x / 10, 1), (x * np.geomspace(1, 0.1, 8), 1)):
        assert len(assemble("method=multitask", *as_file(inputs, y, tasks)).setup.notes) == notes


def test_a_run_on_a_table_loads_in_the_tables_own_units():
    x, y, tasks, _ = planted()
    x = x * np.geomspace(0.1, 10, 8) + 3
    header, rows = [*"stuvwxyz", "label", "task"], [[*a, b, t] for a, b, t in zip(x, y, tasks)]
    keys = ("method=multitask", "data=file", "data.path=t.csv", "data.label=label", "rounds=60")
    Path("t.csv").write_text(as_csv(rows, header))
    fedlab.run(*keys, "data.client=task", "model.rank=2", "dtype=float64", "out=run")
    model = SharedRepresentationRegressor.from_run("run")
    expected = fedlab.predict("run", "t.csv").values
    assert model.predict(x, tasks) == pytest.approx(expected)
    assert (x[0] - model.mean_) @ model.coef_[0] == pytest.approx(expected[0])
    model.add_task("copy", x[:30], expected[:30])
    assert model.heads_[-1] == pytest.approx(model.heads_[0])

    Path("t.csv").write_text(as_csv([[row[-1], *row[1:]] for row in rows], header))
    fedlab.run(*keys, "data.client=task", "rounds=2", "out=coded")
    with pytest.raises(fedlab.InputError, match="s had categories or gaps"):
        SharedRepresentationRegressor.from_run("coded")
    fedlab.run("method=multitask", "data=digits", "rounds=2", "out=whitened")
    with pytest.raises(fedlab.InputError, match="transformed its images"):
        SharedRepresentationRegressor.from_run("whitened")
