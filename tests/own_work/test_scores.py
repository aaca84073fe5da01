"""Each score against scikit-learn, torchmetrics or a plain loop."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch
import torchmetrics
from hypothesis import given as for_all
from hypothesis import strategies as st
from sklearn import metrics as sk
from torch.nn import functional as F
from torchmetrics.functional import classification as tm

import fedlab
from fedlab.scoring.concordance import concordant_pairs
from fedlab.scoring.measure import Reports, as_rows
from fedlab.scoring.ranking import Ranking
from fedlab.wire import codec, folding
from tests.nodes import Network
from tests.own_work import work
from tests.own_work.reference import CASES, FILE, expected, given, outputs_on, run


def concordance(time, event, risk):
    pairs = [
        (risk[i] > risk[j]) + (risk[i] == risk[j]) / 2
        for i, j in permutations(range(len(time)), 2)
        if event[i] and (time[i] < time[j] or (time[i] == time[j] and not event[j]))
    ]
    return float(sum(pairs)), len(pairs)


def of_classes(outputs, y):
    p, hot = outputs.softmax(1), F.one_hot(y, 3)
    return {
        "auroc": sk.roc_auc_score(y, p, multi_class="ovr"),
        "auprc": sk.average_precision_score(hot, p),
        "macro_f1": sk.f1_score(y, p.argmax(1), average="macro"),
        "balanced_accuracy": sk.balanced_accuracy_score(y, p.argmax(1)),
        "calibration_error": pytest.approx(
            float(tm.multiclass_calibration_error(p, y, 3)), abs=1e-6
        ),
    }


def of_one_logit(outputs, y):
    return {
        "auroc": sk.roc_auc_score(y, outputs),
        "auprc": sk.average_precision_score(y, outputs),
        "macro_f1": sk.f1_score(y, outputs > 0, average="macro"),
        "accuracy": sk.accuracy_score(y, outputs > 0),
    }


def of_labels(outputs, y):
    return {
        "auroc": sk.roc_auc_score(y, outputs),
        "auprc": sk.average_precision_score(y, outputs),
        "macro_f1": sk.f1_score(y, outputs > 0, average="macro"),
        "loss": float(F.binary_cross_entropy_with_logits(outputs, y)),
    }


def of_masks(outputs, y):
    truth, said = y[y >= 0], outputs.argmax(1)[y >= 0]
    return {
        "dice": sk.f1_score(truth, said, labels=[1, 2], average="macro"),
        "iou": sk.jaccard_score(truth, said, labels=[1, 2], average="macro"),
        "loss": float(F.cross_entropy(outputs, y)),
    }


def of_overlapping_masks(outputs, y):
    truth, said = (each.movedim(1, -1).flatten(0, 2) for each in (y, outputs > 0))
    return {"dice": sk.f1_score(truth, said, average="macro")}


def of_records(outputs, y):
    logits, y = outputs["logits"][:, :-1], y[:, 1:]
    perplexity = torchmetrics.functional.text.perplexity(logits, y, ignore_index=-100)
    right = (logits.argmax(2) == y)[y >= 0].double().mean()
    return {"perplexity": float(perplexity), "token_accuracy": float(right)}


def of_numbers(outputs, y):
    return {
        "rmse": sk.mean_squared_error(y, outputs) ** 0.5,
        "mae": sk.mean_absolute_error(y, outputs),
        "r2": sk.r2_score(y, outputs),
    }


def of_times(outputs, y):
    concordant, comparable = concordance(y[:, 1].tolist(), y[:, 0].tolist(), outputs[:, 0].tolist())
    return {"c_index": concordant / comparable}


SCORED = {
    "classification": (of_classes, "[auroc,auprc,macro_f1,calibration_error]"),
    "one_logit": (of_one_logit, "[auroc,auprc,macro_f1]"),
    "multilabel": (of_labels, "[]"),
    "segmentation": (of_masks, "[iou]"),
    "overlapping_masks": (of_overlapping_masks, "[]"),
    "records": (of_records, "[]"),
    "several_outputs": (of_numbers, "[]"),
    "survival": (of_times, "[]"),
}


@pytest.mark.parametrize("name", SCORED)
def test_pooled_and_for_each_client(name):
    case, (score, chosen) = CASES[name], SCORED[name]
    result, module = run(*case.overrides(), f"eval.metrics={chosen}"), expected(case)
    tests = getattr(work, case.data)()[1]
    found = [
        (result.metrics, tests.values()),
        *((c, [tests[c["name"]]]) for c in result.summary["clients"]),
    ]
    for ours, datasets in found:
        for key, value in score(*outputs_on(module, *datasets)).items():
            assert ours[key] == (
                pytest.approx(value, abs=1e-8) if isinstance(value, float) else value
            ), key


def test_the_trivial_predictors_scores():
    y = outputs_on(work.dense(None, 3).double(), *given("labels")["test"].values())[1]
    scores = run(*CASES["multilabel"].overrides()).metrics
    for name, value in of_labels(torch.ones_like(y), y).items():
        assert scores.get(f"baseline_{name}", value) == pytest.approx(value)
    assert {"baseline_auroc", "baseline_auprc", "baseline_macro_f1"} <= scores.keys()

    y = torch.cat([y for own in given("tokens")["test"].values() for _, y in own.items])
    shares = y.bincount() / len(y)
    entropy = float(-(shares * shares.log()).sum())
    assert run(*CASES["next_token"].overrides()).metrics["baseline_perplexity"] == pytest.approx(
        np.exp(entropy)
    )

    y = torch.stack(
        [y for own in given("binary_masks")["test"].values() for _, y in own.items]
    ).flatten()
    assert run(*CASES["binary_masks"].overrides()).metrics["baseline_dice"] == pytest.approx(
        sk.f1_score(y, y >= 0)
    )


def test_personal_models_get_no_credit_for_knowing_their_clients_prevalence():
    def site(share):
        return torch.randn(300, 5), (torch.rand(300, 2) < share).float()

    result = run(
        "method=local",
        "model=linear",
        "data.task=multilabel",
        data={"a": site(0.1), "b": site(0.9)},
    )
    assert result.metrics["auroc"] > 0.8
    assert result.metrics["baseline_auroc"] == pytest.approx(result.metrics["auroc"], abs=0.05)
    assert result.learnt is False


@pytest.mark.parametrize("task", ["multilabel", "survival", "segmentation"])
def test_the_verdict_tells_signal_from_noise(task):
    x = torch.randn(500, 2, 3, 3)

    def targets(source):
        if task == "survival":
            return torch.stack([source[:, 0, 0, 0].exp(), (source[:, 1, 0, 0] > -1).float()], 1)
        return (source[:, 0] > 0).long() if task == "segmentation" else (source[:, 0, 0] > 0).long()

    keys = f"data.task={task}", "model=linear", "rounds=6", "train.lr=0.5"
    assert run(*keys, data=(x, targets(x))).learnt is True
    by_chance = [run(*keys, data=(x, targets(torch.randn_like(x)))).learnt for _ in range(4)]
    assert by_chance.count(False) >= 3  # two standard errors are exceeded once in forty


@for_all(
    st.lists(
        st.tuples(st.integers(0, 4), st.booleans(), st.integers(-3, 6)), min_size=1, max_size=25
    )
)
def test_concordant_pairs_with_ties_of_every_kind(samples):
    assert concordant_pairs(np.array(samples, float)) == concordance(*zip(*samples))


@for_all(
    st.integers(0, 2**32), st.lists(st.integers(10, 80), min_size=1, max_size=4), st.booleans()
)
def test_the_auroc_of_histograms_is_within_its_stated_error(seed, sizes, has_ties):
    rng, measure = np.random.default_rng(seed), Ranking(["0", "1"], True, ["auroc"])
    labels = [np.arange(size) % 2 for size in sizes]
    scores = [(y + rng.normal(rng.normal(), 1, len(y))).round(0 if has_ties else 9) for y in labels]
    rows = (as_rows(1, y, 1, s, 0) for y, s in zip(labels, scores))
    told = {client: measure.told(own, 5)[0] for client, own in enumerate(rows)}
    found, true = (
        measure.scores(Reports(told)),
        sk.roc_auc_score(*map(np.concatenate, (labels, scores))),
    )
    assert min(rows[:, 2].min() for rows in told.values()) >= 5
    assert abs(found["auroc"] - true) <= found["auroc_error"] + 1e-12


def test_own_metrics_with_their_directions():
    case, tests = CASES["classification"], given("classes")["test"]
    metrics = {
        "margin": work.margin,
        "kappa": torchmetrics.CohenKappa("multiclass", num_classes=3),
        "area": torchmetrics.AUROC("multiclass", num_classes=3),
        "accuracy": lambda outputs, y: 0.25,
    }
    result = run(*case.overrides(), "eval.metrics=[auroc]", metrics=metrics)
    outputs, y = outputs_on(expected(case), *tests.values())
    assert result.metrics["margin"] == pytest.approx(float(work.margin(outputs, y)))
    assert result.metrics["kappa"] == pytest.approx(
        sk.cohen_kappa_score(y, outputs.argmax(1)), abs=1e-6
    )
    assert result.metrics["area"] == pytest.approx(result.metrics["auroc"], abs=1e-6)
    assert result.metrics["own_accuracy"] == 0.25 != result.metrics["accuracy"]
    assert {"margin": True, "kappa": True}.items() <= result.summary["higher_is_better"].items()
    own = outputs_on(expected(case), tests["geneva"])
    assert result.summary["clients"][1]["margin"] == pytest.approx(float(work.margin(*own)))


def test_a_metric_gets_a_tables_targets_in_their_own_units():
    x = np.random.default_rng(0).normal(size=100)
    Path("t.csv").write_text("x,y\n" + "".join(f"{v:.4f},{1000 + 50 * v:.3f}\n" for v in x))
    keys = "data=file", "data.path=t.csv", "data.label=y", "clients=2"
    scores = run(*keys, metrics={"error": lambda said, y: (said - y).abs().mean()}).metrics
    assert scores["error"] == pytest.approx(scores["mae"])


def test_a_metric_that_is_undefined_for_a_client_is_partial():
    scores = run(
        *CASES["classification"].overrides(),
        metrics={"odd": lambda _, y: float("nan") if y.sum() % 2 else 1},
    ).metrics
    assert scores["partial_odd"] == 1
    assert "odd" not in scores


def guarded_run(*keys):
    """Return the result with nodes at their defaults, and all rows that left them."""
    Path("data").mkdir(exist_ok=True)
    for name in work.SITES:
        Path("data", f"{name}.npz").write_text(name)
    network, sent = Network(*keys, guarded=True), []

    def record(name, message, content):
        if message.metadata.message_type == "evaluate":
            sent.extend(codec.read_tensors(folding.unfold(content), "ragged", "cpu").items())
        return content

    network.on_reply = record
    return network.run_on_server(), [(name, rows) for name, rows in sent if len(rows)]


@pytest.mark.parametrize(("nodes", "samples"), [(4, 50), (4, 25), (1, 18)])
def test_histograms_of_small_nodes_flatter_neither_area(nodes, samples):
    rng, ranking = np.random.default_rng(0), Ranking(["no", "yes"], True, ["auroc", "auprc"])
    has, errors = np.arange(samples) < 0.3 * samples, []
    for _ in range(60):
        logits = rng.normal(size=(nodes, samples)) + 1.2 * has
        told = [ranking.told(as_rows(1, has, 1, own, 0), 5)[0] for own in logits]
        found, pooled = ranking.scores(Reports(dict(enumerate(told)))), np.tile(has, nodes)
        roc = found["auroc"] - sk.roc_auc_score(pooled, logits.ravel())
        errors.append((roc, found["auprc"] - sk.average_precision_score(pooled, logits.ravel())))
        assert abs(roc) <= found["auroc_error"] + 1e-12
    assert np.abs(np.mean(errors, 0)).max() < 0.012


def test_histograms_keep_equal_scores_tied():
    ranking, has = Ranking(["no", "yes"], True, ["auroc", "auprc"]), np.arange(28) < 7
    found = ranking.scores(Reports({0: ranking.told(as_rows(1, has, 1, 0.1, 0), 5)[0]}))
    assert (found["auroc"], found["auprc"]) == pytest.approx((0.5, 0.25))


def test_real_nodes_send_histograms_and_say_that_the_scores_are_approximate():
    keys = *CASES["one_logit"].overrides(), "eval.metrics=[auroc,auprc,calibration_error,macro_f1]"
    exact, (served, sent) = run(*keys).metrics, guarded_run(*keys)
    counts = [
        rows[:, 2 if "ranking" in name else 0] for name, rows in sent if "overlap" not in name
    ]
    assert len(counts) == 12
    assert torch.cat(counts).min() >= 5
    assert 0 < abs(served.metrics["auroc"] - exact["auroc"]) <= served.metrics["auroc_error"]
    assert served.metrics["macro_f1"] == pytest.approx(exact["macro_f1"])
    assert sum("approximate" in sentence for sentence in served.summary["explanations"]) == 2


@pytest.mark.parametrize(
    ("name", "kept", "absent"),
    [
        ("survival", "client_c_index", "c_index"),
        ("next_token", "perplexity", "baseline_perplexity"),
    ],
)
def test_real_nodes_send_no_times_risks_or_tokens(name, kept, absent):
    exact, (served, sent) = (
        run(*CASES[name].overrides()).metrics,
        guarded_run(*CASES[name].overrides()),
    )
    assert {len(rows) for _, rows in sent} == {1}
    assert served.metrics[kept] == pytest.approx(exact[kept])
    assert absent in exact.keys() - served.metrics.keys()


def test_a_node_withholds_a_rare_label_and_the_score_is_partial():
    Path("rare.py").write_text(
        "import torch\ndef build(path):\n"
        "    x, y = torch.randn(80, 5), torch.arange(80)[:, None] % torch.tensor([2, 3]) == 0\n"
        "    y[:76, 1] *= 'geneva' not in path\n"
        "    return (x[:40], y[:40]), (x[40:], y[40:])\n"
    )
    served, sent = guarded_run(
        "data=custom", "data.factory=rare.py:build", "data.task=multilabel", "rounds=1"
    )
    assert sorted(len(rows[:, 0].unique()) for name, rows in sent if "likelihood" not in name) == [
        1,
        1,
        2,
        2,
        2,
        2,
    ]
    assert {"partial_auroc", "partial_macro_f1", "loss"} <= served.metrics.keys()
    assert "auroc" not in served.metrics
    assert served.summary["clients"][1]["auroc"] is None


def test_a_torchmetric_that_keeps_every_score_does_not_leave_a_node():
    Path("own.py").write_text(
        "import torchmetrics\narea = torchmetrics.AUROC('multiclass', num_classes=3)\n"
    )
    with pytest.raises(fedlab.RunError, match="keeps every sample's score"):
        guarded_run(
            *CASES["classification"].overrides(), f"eval.metrics=[own.py:area,{FILE}:margin]"
        )


def test_real_nodes_need_the_task_stated():
    keys = [key for key in CASES["segmentation"].overrides() if not key.startswith("data.classes")]
    with pytest.raises(fedlab.InputError, match="no site's labels may decide"):
        guarded_run(*keys)
