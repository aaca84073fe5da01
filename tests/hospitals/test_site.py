"""What a site's owner decides, on nodes that answer through the guard as real ones do."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from flwr.app import ConfigRecord, Context, Message, RecordDict
from opacus.accountants import PRVAccountant

from fedlab import InputError, RunError
from fedlab.cli import main
from fedlab.deploy import processes
from fedlab.deploy.guard.answering import answer
from fedlab.deploy.guard.approvals import Approvals
from fedlab.deploy.guard.bundles import approve_ahead
from fedlab.deploy.prepare import prepare
from fedlab.nodes.policy import TEMPLATE, Policy
from fedlab.nodes.sites import sites_in
from fedlab.support import journal
from fedlab.wire import private, roster
from fedlab.wire.folding import unfold
from tests.nodes import NAMES, Network, bundle_for

pytestmark = pytest.mark.usefixtures("no_charts")
KEYS = ("data=file", "data.label=ill", "model=linear", "rounds=2", "deploy.wait=0.05")
SCHEMA = "classes: [ill, well]\ncolumns: {age: {range: [18, 100]}, dose: {range: [0, 9]}}"
MODEL = """import pathlib, torch
pathlib.Path("ran.txt").open("a").write(__file__ + "\\n")
def build(shape, classes):
    return torch.nn.Linear(shape[0], classes)
"""
OWN_MODEL = ("model=custom", "model.factory=net.py:build")


@pytest.fixture(autouse=True)
def federation(monkeypatch):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(roster, "ASK_THE_OWNER_SECONDS", (0, 0))
    Path("data").mkdir()
    for seed, name in enumerate(NAMES):
        rng = np.random.default_rng(seed)
        age = rng.integers(20, 90, 80)
        columns = {"age": age, "dose": rng.uniform(0, 9, 80).round(2)}
        columns |= {"ill": np.where(age + rng.normal(0, 9, 80) > 55, "ill", "well")}
        columns |= {"xq_status": rng.choice(["zebrafever", "none"], 80), "xq_pay": 7654321.25}
        pd.DataFrame(columns).to_csv(f"data/{name}.csv", index=False)
    Path("schema.yaml").write_text(SCHEMA)
    Path("net.py").write_text(MODEL)
    prepare(Path("fed"), ",".join(NAMES), "127.0.0.1", 9400, "data/{name}.csv")


class Hospitals(Network):
    def __init__(self, *keys, name="first"):
        super().__init__(*KEYS, *keys)
        self.name, self.bundle, self.replies = name, bundle_for(*self.keys), []
        self.sites = {site.name: site for site in sites_in(Path("fed"))[1:]}
        self.configs = {name: site.node_config() for name, site in self.sites.items()}
        self.app, self.folder = self._answer, name

    def _answer(self, message, context):
        context.run_config["run-name"] = self.name
        self.replies.append(
            answer(self.sites[context.node_config["name"]], self.bundle, message, context)
        )
        return self.replies[-1]

    def _described(self, name):
        question = Message(
            RecordDict({"config": ConfigRecord({"protocol": 2})}), 7, "query.describe"
        )
        context = Context(1, 7, self.configs[name], RecordDict(), {})
        return unfold(self._answer(question, context).content)["description"]["json"]

    def all_that_left(self):
        texts = [
            repr(
                [
                    (n, getattr(v, "data", v))
                    for own in unfold(r.content).values()
                    for n, v in own.items()
                ]
            )
            if r.has_content()
            else r.error.reason
            for r in self.replies
        ]
        files = (path for path in Path(self.folder).rglob("*") if path.is_file())
        return " ".join([*texts, *(path.read_text("latin-1") for path in files)])


def set_policy(*names, **entries):
    for name in names or NAMES:
        Path("fed/nodes", name, "policy.yaml").write_text(yaml.safe_dump(entries))


def cli(capsys, *words):
    status = main(["federation", *words])
    return status, "".join(capsys.readouterr())


def ran_on_a_node():
    return [name for name in NAMES if f"nodes/{name}" in Path("ran.txt").read_text()]


def test_code_waits_for_each_owner_and_runs_nowhere_before(capsys):
    network, asked = Hospitals(*OWN_MODEL), dict.fromkeys(NAMES, 0)
    Path("ran.txt").touch()

    def owner(name, message):
        asked[name] += message.metadata.message_type == "query.describe"
        if asked[name] == (5 if name == "geneva" else 2):
            (digest,) = Approvals(site := Path("fed/nodes", name)).digests()
            if not Approvals(site).is_approved(digest):
                assert name not in ran_on_a_node()
                assert "| def build(shape, classes):" in cli(capsys, "review", str(site))[1]
                assert cli(capsys, "approve", str(site), digest[:16])[0] == 0

    network.on_message = owner
    assert network.run_on_server().summary["status"] == "completed"
    assert asked == {"basel": 2, "geneva": 5, "zurich": 2}
    assert ran_on_a_node() == list(NAMES)


def describe(bundle, name="basel", protocol=2):
    private.begin_run(1)
    site = next(site for site in sites_in(Path("fed")) if site.name == name)
    header = ConfigRecord({"protocol": protocol})
    message = Message(RecordDict({"config": header}), 7, "query.describe")
    reply = answer(site, bundle, message, Context(1, 7, site.node_config(), RecordDict(), {}))
    return reply.error.reason if reply.has_error() else None


def test_an_approval_holds_for_that_content_alone_and_can_be_revoked():
    approvals, bundle = Approvals(Path("fed/nodes/basel")), bundle_for(*KEYS, *OWN_MODEL)
    assert "basel: It waits" in describe(bundle)
    approvals.decide(digest := approvals.digests()[0], True)
    assert describe(bundle) is None
    assert describe(bundle_for(*KEYS, *OWN_MODEL, "seed=4", "train.lr=0.5")) is None
    Path("net.py").write_text(MODEL + "# changed")
    assert "It waits" in describe(bundle_for(*KEYS, *OWN_MODEL))
    approvals.decide(digest, False)
    assert digest[:16] in describe(bundle)


def rewritten(bundle, changes=(), **files):
    with zipfile.ZipFile(io.BytesIO(bundle)) as old:
        own = {name: old.read(name) for name in old.namelist()}
    settings = yaml.safe_load(own["config.yaml"])
    for group, values in dict(changes).items():
        settings[group] = settings.get(group, {}) | values if isinstance(values, dict) else values
    with zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name, content in (own | {"config.yaml": yaml.safe_dump(settings)} | files).items():
            if content is not None:
                new.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("changes", "files", "reason"),
    [
        (
            {},
            {"fedlab_app.py": MODEL, "user_code/0/net.py": MODEL, "sitecustomize.py": MODEL},
            None,
        ),
        ({}, {"config.yaml": None, "fedlab_app.py": MODEL}, "another Flower app"),
        ({}, {"user_code/../../net.py": MODEL}, "not safe"),
        ({"train": {"loss": "../../../../../../net.py:build"}}, {}, "has not brought"),
        ({"train.loss": "net.py:build"}, {}, "not as fedlab writes it"),
        ({"eval": {"metrics": ["net.py:build"]}}, {}, "has not brought"),
        ({"data": {"schema": "/etc/hostname"}}, {}, "has not brought"),
        ({"train": {"optimizer": "net.Adam(lr=1)"}}, {}, "train.optimizer imports net.Adam"),
        ({"model": {"source": "some/model"}}, {}, "model.source loads a model, some/model"),
        ({"model": {"members": [{"source": "a/b"}]}}, {}, "loads a model, a/b"),
        ({"data": {"path": "/srv/other.csv"}}, {}, "data.path loads data, /srv/other.csv"),
    ],
)
def test_nothing_that_a_bundle_holds_or_names_runs_unapproved(monkeypatch, changes, files, reason):
    monkeypatch.syspath_prepend(".")
    found = describe(rewritten(bundle_for(*KEYS), changes, **files))
    assert found is None if reason is None else reason in found
    assert not Path("ran.txt").exists()


def test_a_review_shows_what_a_terminal_would_hide(capsys):
    Path("net.py").write_bytes(MODEL.encode() + b"x = 1  # fine\ry = 2  # \x1b[2K\xe2\x80\xae\n")
    describe(bundle_for(*KEYS, *OWN_MODEL))
    shown = cli(capsys, "review", "fed/nodes/basel")[1]
    assert "| x = 1  # fine\n| y = 2  # \\x1b[2K\\u202e\n" in shown


def test_content_that_was_edited_after_it_came_cannot_be_approved(capsys):
    describe(bundle_for(*KEYS, *OWN_MODEL))
    (file,) = Path("fed/nodes/basel/approvals").rglob("net.py")
    file.write_text("# harmless")
    status, output = cli(capsys, "approve", "fed/nodes/basel", file.parts[4])
    assert (status, "have been changed" in output) == (2, True)


PLANTED = ("xq_", "zebrafever", "7654321")


def test_a_column_outside_the_policy_never_leaves_and_without_the_policy_it_does():
    (control := Hospitals(name="control")).run_on_server()
    assert all(each in control.all_that_left() for each in PLANTED)
    set_policy(columns=["Age", "dose", "ill"])
    (network := Hospitals()).run_on_server()
    assert json.loads(Path("first/inputs.json").read_text())["names"] == ["age", "dose"]
    assert not any(each in network.all_that_left() for each in PLANTED)


@pytest.mark.parametrize(
    "keys",
    [
        *("data.label=xq_status", "data.group=xq_status", "data.time=xq_pay", "data.keep=[xq_pay]"),
        *("data.client=xq_status", "data.columns=[a,b,c,ill,age]"),
    ],
)
def test_no_key_reaches_a_column_outside_the_policy(keys):
    set_policy("geneva", columns=["age", "dose", "ill"])
    with pytest.raises(InputError, match="geneva: Its policy"):
        Hospitals(keys).run_on_server()


def test_a_schema_cannot_ask_for_it_either():
    set_policy(columns=["age", "ill"])
    with pytest.raises(InputError, match="3 of 3 nodes cannot take part"):
        Hospitals("data.schema=schema.yaml").run_on_server()


def test_hiding_the_patient_column_does_not_split_a_patients_rows():
    for name in NAMES:
        table = pd.read_csv(path := f"data/{name}.csv")
        table.assign(patient_id=[f"xq_{n // 4}" for n in range(80)]).to_csv(path, index=False)
    set_policy(columns=["age", "dose", "ill"])
    with pytest.raises(InputError, match="whose rows must stay together") as error:
        Hospitals().run_on_server()
    assert "patient_id" not in str(error.value)
    set_policy(columns=["age", "dose", "ill"], group="patient_id")
    clients = (network := Hospitals()).run_on_server().summary["clients"]
    assert [client["test"] % 4 for client in clients] == [0, 0, 0]
    assert "xq_" not in network.all_that_left()
    assert "patient_id" not in network.all_that_left()


def test_under_privacy_only_the_owner_can_say_that_rows_with_one_name_are_independent():
    for name in NAMES:
        table = pd.read_csv(path := f"data/{name}.csv")
        table.assign(patient_id=[f"xq_{n // 4}" for n in range(80)]).to_csv(path, index=False)
    set_policy(privacy={"epsilon": 9})
    with pytest.raises(InputError, match="group"):
        approved(*SAFE).run_on_server()
    set_policy(privacy={"epsilon": 9}, group="none")
    clients = (network := approved(*SAFE, name="second")).run_on_server().summary["clients"]
    assert [client["train"] + client["test"] for client in clients] == [80] * 3
    assert "xq_" not in network.all_that_left()


def approved(*keys, name="first"):
    """Under a budget, the owners also approve how a run reads their data."""
    network = Hospitals(*keys, name=name)
    approve_ahead([Path("fed/nodes", each) for each in NAMES], network.bundle)
    return network


SAFE = ("data.schema=schema.yaml", "privacy=records", "privacy.noise=2", "train.batch_size=40")


@pytest.mark.parametrize(
    ("policy", "keys", "message"),
    [
        ({"methods": ["fedprox"]}, (), "these methods alone: fedprox"),
        ({"min_rows": 70}, (), "fewer than 70 samples"),
        ({"secure_sums": 3}, (), "needs aggregator=secure"),
        ({"secure_sums": 3}, ("aggregator=secure", SAFE[0]), "aggregator.threshold=3"),
        (
            {"secure_sums": 3},
            ("aggregator=secure", SAFE[0], "aggregator.threshold=3", "aggregator.holders=2"),
            "aggregator.holders=3 or more",
        ),
        ({"privacy": {"epsilon": 9}, "secure_sums": 3}, (), "secure.*records.*data.schema"),
        ({"privacy": {"epsilon": 9}}, (*SAFE, "privacy.seeded=true"), "not seeded"),
        ({"privacy": {"epsilon": 9}}, (*SAFE, "data.group=none"), "one patient's"),
        ({"privacy": {"epsilon": 9}}, (*SAFE, "privacy.score_noise=0"), "noise on the scores"),
        ({"privacy": {"epsilon": 9}}, (*SAFE, "privacy.score_noise=0.5"), "epsilon of 9"),
        ({"privacy": {"epsilon": 1}}, SAFE, "budget is an epsilon of 1"),
    ],
)
def test_a_run_that_the_policy_forbids_is_refused_before_it_trains(policy, keys, message):
    set_policy("zurich", **policy)
    with pytest.raises(InputError, match=f"zurich: .*{message}"):
        (network := approved(*keys)).run_on_server()
    assert not any(m.metadata.message_type == "train" for m in network.sent.values())


def test_the_budget_is_spent_across_runs_and_outlasts_their_states(capsys):
    def by_opacus(steps):
        (accountant := PRVAccountant()).history = [(2.0, 0.5, steps)]
        return accountant.get_epsilon(1e-5)

    set_policy(privacy={"epsilon": round(float(by_opacus(10)), 2)}, secure_sums=3)
    keys = (*SAFE, "aggregator=secure", "aggregator.threshold=3")
    for name in ("first", "second"):
        found = approved(*keys, name=name).run_on_server().metrics["epsilon"]
        assert found == pytest.approx(by_opacus(4))
    for name in NAMES:
        Path("fed/nodes", name, "state").rename(f"deleted-{name}")
    assert f"epsilon {by_opacus(8):.3g} spent of" in cli(capsys, "status", "fed/nodes/basel")[1]
    with pytest.raises(InputError, match=f"this would make it {by_opacus(12):.3g}"):
        Hospitals(*keys, name="third").run_on_server()


def test_a_server_that_asks_on_is_stopped_at_the_budget():
    set_policy(privacy={"epsilon": 3})
    approved(*SAFE).run_on_server()
    with pytest.raises(RunError, match="budget is an epsilon of 3"):
        Hospitals(*SAFE, "rounds=30").run_on_server()  # a resume, which asks for no agreement
    assert 2 <= len(paid_for(held_out=False)) < 6


def paid_for(held_out):
    entries = journal.read(Path("fed/nodes/basel/privacy-spent.jsonl"))
    return [entry["steps"] for entry in entries if entry["held_out"] == held_out]


def asked_again(network, kind, shift=0.0):
    """Return basel's reply to the run's first such message, with its weights shifted."""
    original = next(m for m in network.sent.values() if m.metadata.message_type == kind)
    content = unfold(original.content)
    name, array = next(iter(content["arrays"].items()))
    content["arrays"][name] = type(array)(array.numpy() + np.float32(shift))
    context = Context(1, 7, network.configs["basel"], RecordDict(), {})
    return unfold(network.app(Message(content, 7, kind), context).content)


def test_on_real_nodes_the_scores_have_noise_by_default_and_no_exact_one_leaves():
    exact = (control := Hospitals(*SAFE, "privacy.score_noise=0", name="exact")).run_on_server()
    noisy = (network := Hospitals(*SAFE)).run_on_server()
    assert {"accuracy", "loss"} <= exact.metrics.keys()
    assert noisy.metrics.keys() == {"noisy_accuracy", "noisy_accuracy_se", "epsilon"}
    for name in ("test/correct", "test/loss", "test/hits", "test/classes"):
        assert name in control.all_that_left()
        assert name not in network.all_that_left()
    assert paid_for(held_out=True) == [[10, 1, 1]] * 2


def test_a_server_that_asks_for_more_scores_pays_for_each_until_it_gets_none():
    set_policy(privacy={"epsilon": 3})
    (network := approved(*SAFE, "privacy.score_noise=3")).run_on_server()
    replies = [dict(asked_again(network, "evaluate", s)["metrics"]) for s in (0, 0, 1, 2, 3, 4)]
    assert replies[0] == replies[1] != replies[2]
    assert ["test/noisy/right-0" in each for each in replies] == [True] * 4 + [False] * 2
    for scorings, fits in ((4, True), (5, False)):
        (accountant := PRVAccountant()).history = [(3.0, 1.0, scorings)]
        assert (accountant.get_epsilon(1e-5) <= 3) == fits
    assert len(paid_for(held_out=True)) == 4


def test_a_runs_target_holds_for_its_held_out_patients_and_fits_an_equal_budget():
    set_policy(privacy={"epsilon": 2})
    network = approved(*SAFE[:2], "privacy.epsilon=2", SAFE[3])
    assert "noisy_accuracy" in network.run_on_server().metrics
    set_policy(privacy={"epsilon": 99})
    replies = [asked_again(network, "evaluate", shift)["metrics"] for shift in (1, 2)]
    assert ["test/noisy/right-0" in each for each in replies] == [True, False]
    (accountant := PRVAccountant()).history = [tuple(each) for each in paid_for(held_out=True)]
    assert 1.9 < accountant.get_epsilon(1e-5) <= 2.01


def test_a_node_with_nothing_left_for_scores_does_not_cost_the_run_its_model():
    set_policy("basel", "geneva", privacy={"epsilon": 9})  # a majority, so refusals would end it
    approved(*SAFE, "privacy.score_noise=0.9").run_on_server()
    result = approved(*SAFE, "privacy.score_noise=0.9", "rounds=4").run_on_server()
    assert result.summary["status"] == "completed"
    assert result.metrics["unscored_clients"] == 2
    assert "partial_noisy_accuracy" in result.metrics


def test_under_secret_noise_no_seed_moves_a_row_to_the_other_side():
    def sizes(*keys):
        networks = (Hospitals(*SAFE, *keys, f"seed={n}", f"partition.seed={n}") for n in range(6))
        return {json.loads(each._described("basel"))["sizes"]["test"] for each in networks}

    assert len(sizes("privacy.seeded=true")) > 1
    assert len(sizes()) == 1


def test_under_a_budget_each_way_of_reading_the_data_waits_for_the_owner(capsys):
    assert describe(bundle_for(*KEYS, *SAFE)) is None
    set_policy(privacy={"epsilon": 9})
    assert "It waits" in describe(bundle_for(*KEYS, *SAFE))
    shown = cli(capsys, "review", "fed/nodes/basel")[1]
    assert "| data.label: ill" in shown
    assert "| classes: [ill, well]" in shown
    approved(*SAFE)
    assert describe(bundle_for(*KEYS, *SAFE, "seed=3", "train.lr=0.3", "model=mlp")) is None
    for key in ("data.test=0.21", "data.validation=0.2", "data.ignore=[dose]"):
        assert "It waits" in describe(bundle_for(*KEYS, *SAFE, key))
    Path("schema.yaml").write_text(SCHEMA.replace("100", "88"))
    assert "It waits" in describe(bundle_for(*KEYS, *SAFE))


def test_a_server_cannot_get_around_the_policy_as_a_run_of_the_first_release():
    set_policy(privacy={"epsilon": 9})
    assert "a new run" in describe(approved(*SAFE).bundle, protocol=1)


def test_a_round_that_is_asked_again_with_other_weights_gets_other_noise_and_is_paid_again():
    network = Hospitals(*SAFE, "rounds=1")
    network.run_on_server()

    def reply(shift):
        sent = asked_again(network, "train", shift)
        return next(iter(sent["arrays"].values())).numpy(), sent["spent"]["rounds"]

    (first, paid), (again, paid_again), (other, paid_more) = map(reply, (0, 0, 1e-6))
    assert (paid, paid_again, paid_more) == (1, 1, 2)
    assert (first == again).all()
    assert abs(first - other).max() > 1e-4


def test_under_privacy_for_records_a_description_does_not_depend_on_the_rows():
    def told(*keys):
        return json.loads(Hospitals(*SAFE[:1], *keys)._described("basel"))

    table = pd.read_csv("data/basel.csv")
    table.iloc[1] = table.iloc[0]  # a copy, which gets a note
    table.to_csv("data/basel.csv", index=False)
    plain, first = told(), told(*SAFE[1:])
    assert plain["notes"]
    assert not first["notes"]
    assert told(*SAFE[1:]) == first
    Path("fed/nodes/basel/noise.key").unlink()  # as for anyone who guesses the whole file
    assert told()["fingerprint"] == plain["fingerprint"]
    assert not set(told(*SAFE[1:])["fingerprint"].split("-")) & set(first["fingerprint"].split("-"))


def test_the_owner_reads_keys_decisions_statistics_and_counts_in_the_audit(capsys):
    Hospitals().run_on_server()
    Hospitals(*SAFE, "aggregator=secure", "rounds=1", name="second").run_on_server()
    describe(bundle_for(*KEYS, *OWN_MODEL))
    (digest,) = Approvals(Path("fed/nodes/basel")).digests()
    cli(capsys, "approve", "fed/nodes/basel", digest)
    overview = cli(capsys, "audit", "fed/nodes/basel")[1]
    for part in ("aggregator=secure, privacy=records, 1 round", "You approved", "content "):
        assert overview.count(part) == 1
    first, second = (cli(capsys, "audit", "fed/nodes/basel", run)[1] for run in ("fir", "sec"))
    for part in ("data.label=ill", "Column age: ", "categories none, zebrafever", "[2, 2] = [["):
        assert part in first
    assert "public schema" in second
    assert "Column age" not in second


@pytest.mark.parametrize(
    "entries",
    [{"columns": ["agee", "ill"]}, {"columns": ["age"], "group": "agee"}, {"group": "agee"}],
)
def test_a_misspelt_column_in_the_policy_is_shown_to_the_owner(capsys, entries):
    set_policy("basel", columns=["Age", "ill"], group="dose")
    assert "lacks" not in cli(capsys, "status", "fed/nodes/basel")[1]
    set_policy("basel", **entries)
    assert "Did you mean age?" in cli(capsys, "status", "fed/nodes/basel")[1]
    with pytest.raises(InputError, match="agee"):
        processes._check(sites_in(Path("fed/nodes/basel"))[0])


def test_the_audit_log_lists_every_reply_with_its_names_shapes_and_bytes(capsys):
    set_policy(columns=["age", "dose", "ill"])
    history = Hospitals().run_on_server().history
    with pytest.raises(InputError):
        Hospitals("data.label=xq_pay", name="second").run_on_server()
    entries = list(journal.read(Path("fed/nodes/basel/audit.jsonl")))
    asked = ["describe", "agree", *["train", "evaluate"] * 2, "describe"]
    assert [entry["asked"] for entry in entries] == asked
    arrays = [item for item in entries[2]["sent"] if "shape" in item]
    assert [item["shape"] for item in arrays] == [[2, 2], [2]]
    counted = sum(item["bytes"] + len(item["name"].removeprefix("arrays/")) for item in arrays)
    assert 3 * counted == history[0]["bytes_up"]
    runs = cli(capsys, "audit", "fed/nodes/basel")[1].splitlines()
    assert "fedavg, 2 rounds" in runs[0]
    assert "does not allow the column xq_pay" in runs[1]
    assert "float32 [2, 2]" in cli(capsys, "audit", "fed/nodes/basel", "fir")[1]


def test_the_audit_log_names_the_parts_of_a_masked_upload(capsys):
    Hospitals(
        "aggregator=secure", SAFE[0], "method=fedproto", "model=mlp", "model.hidden=[5]", "rounds=1"
    ).run_on_server()
    text = cli(capsys, "audit", "fed/nodes/basel", "fir")[1]
    assert all(f"masked: {part}" in text for part in ("holders [2]", "class/0 [5]", "class/1 [5]"))


def test_what_cannot_be_logged_is_not_sent():
    Path("fed/nodes/basel/audit.jsonl").mkdir()
    assert describe(bundle_for(*KEYS)).startswith("It raised IsADirectoryError")


def test_a_line_that_a_crash_tore_is_dropped():
    journal.append(path := Path("log.jsonl"), {"n": 1})
    path.write_bytes(path.read_bytes() + b'{"format": 1, "n"')
    assert [entry["n"] for entry in journal.read(path)] == [1]
    journal.append(path, {"n": 2})
    assert [entry["n"] for entry in journal.read(path)] == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colums: [age]", "no entry colums. Did you mean columns"),
        ("columns: age", "columns should be a list"),
        ("methods: [fedavgg]", "no method fedavgg"),
        ("secure_sums: true", "a number of sites"),
        ("privacy: {epsilon: 0}", "both above 0"),
        ("min_rows: 5\nmin_rows: 1", "min_rows"),
    ],
)
def test_a_mistake_in_the_policy_stops_the_node_and_opens_nothing(text, message):
    (path := Path("fed/nodes/basel/policy.yaml")).write_text(text)
    with pytest.raises(InputError, match=message):
        Policy.read(path)
    assert "cannot read its policy" in describe(bundle_for(*KEYS))


def test_a_policy_that_others_can_edit_or_that_is_gone_is_not_followed():
    path = Path("fed/nodes/basel/policy.yaml")
    assert path.read_text() == TEMPLATE
    assert Policy.read(path) == Policy()
    for spoil in (lambda: path.chmod(0o664), path.unlink):
        spoil()
        assert "cannot read its policy" in describe(bundle_for(*KEYS))
    with pytest.raises(InputError, match=r"policy\.yaml"):  # nor does a restart open the site
        processes._check(sites_in(path.parent)[0])
    assert not path.exists()


def test_a_site_joins_with_a_key_that_stays_with_it(capsys):
    assert cli(capsys, "join", "bern", "fed/invitation.json")[0] == 0
    assert cli(capsys, "add", "fed/server", "bern/bern.pub")[0] == 0
    secret = Path("bern/node.key").read_bytes()
    assert not any(p.read_bytes() == secret for p in Path("fed").rglob("*") if p.is_file())
    assert Path("fed/server/keys/bern.pub").read_bytes() == Path("bern/bern.pub").read_bytes()
    Path("copy.pub").write_bytes(Path("bern/bern.pub").read_bytes())
    Path("secret.pub").write_bytes(secret)
    for words, message in {
        "add fed bern/bern.pub": "a node bern already",
        "add fed copy.pub": "key of the node bern",
        "add fed secret.pub": "no ECDSA public key",
        "remove fed berne": "Did you mean bern",
        "join bern fed/invitation.json": "never overwritten",
        "join chur fed/README.txt": "Cannot read",
    }.items():
        status, output = cli(capsys, *words.split())
        assert (status, message in output) == (2, True), output
    assert cli(capsys, "remove", "fed", "bern")[0] == 0
    assert not Path("fed/server/keys/bern.pub").exists()
