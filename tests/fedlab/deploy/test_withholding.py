"""What leaves nodes whose owners have changed no default."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from flwr.app import ConfigRecord, Context, Message, RecordDict
from hypothesis import given, settings
from hypothesis import strategies as st

import fedlab
from fedlab.composing.federated import compose
from fedlab.core.disclosure import reportable
from fedlab.data.census import Description
from fedlab.deploy.server import execute
from fedlab.nodes import node, own_data
from fedlab.nodes.app_folder import app_files, read_settings, write_files
from fedlab.nodes.config import NodeConfig
from fedlab.report.display import Display
from fedlab.wire import post, roster
from fedlab.wire.folding import unfold
from tests.helpers import OTHER_METHODS, rows_of
from tests.nodes import NAMES, Network, own_files, require_same_run
from tests.tables import as_csv

pytestmark = pytest.mark.usefixtures("no_charts")
TABLE = ("data=file", "data.label=outcome", "model=linear", "dtype=float64", "rounds=1")
ARRAYS = ("data=file", "model=mlp", "model.hidden=[16]", "rounds=2")
EXPERTS = (*OTHER_METHODS["modular_experts"], "data=text", "model.order=2", "rounds=2")


@pytest.fixture(autouse=True)
def fresh_nodes(monkeypatch):
    monkeypatch.setattr(roster, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(post, "ROLL_CALL_SECONDS", 0)
    node._load.cache_clear()


class Watched(Network):
    """Keeps all that its nodes reply."""

    def __init__(self, *keys, ending="csv"):
        super().__init__(*keys, guarded=True)
        self.replies = []
        for name, config in self.configs.items():
            config["data-path"] = f"data/{name}.{ending}"

    def pull_messages(self, message_ids):
        self.replies += (replies := super().pull_messages(message_ids))
        return replies

    def sent_by(self, name, task):
        return [
            unfold(reply.content)
            for reply in self.replies
            if (reply.metadata.src_node_id, reply.metadata.message_type) == (self.ids[name], task)
            and reply.has_content()
        ]

    def description_of(self, name):
        (content,) = self.sent_by(name, "query.describe")
        return Description.model_validate_json(content["description"]["json"])

    def everything(self):
        """Return the replies and the server's files as one text."""
        told = [
            dict(r.content.config_records) if r.has_content() else r.error for r in self.replies
        ]
        files = [file.read_bytes() for file in Path("served").rglob("*") if file.is_file()]
        return repr([told, files]).casefold()

    def refusal(self):
        with pytest.raises(fedlab.InputError) as caught:
            self.run_on_server()
        assert not Path("served").exists()
        return str(caught.value)


def write_sites(rows=60, everywhere=None, **changes):
    """Write an ordinary table for each site, with the columns in `changes` for that site."""
    Path("data").mkdir(exist_ok=True)
    for seed, name in enumerate(NAMES):
        rng = np.random.default_rng(seed)
        table = {
            "age": rng.uniform(20, 90, rows).round(2),
            "dose": rng.normal(5, 1, rows).round(3),
            "ward": rng.choice(["east", "west"], rows),
            "outcome": rng.permutation(["yes", "no"] * (rows // 2)),
        }
        table |= (everywhere(name) if everywhere else {}) | changes.get(name, {})
        text = as_csv(zip(*(list(map(str, column)) for column in table.values())), table)
        Path(f"data/{name}.csv").write_text(text)


def few(value, count, rest, rows=60):
    return [value] * count + [rest[n % len(rest)] for n in range(rows - count)]


def test_where_the_minimum_does_not_bite_nodes_give_the_simulations_result():
    write_sites(rows=200)
    fedlab.run(*TABLE, "data.path=data", "out=local")
    Watched(*TABLE).run_on_server()
    require_same_run("local", "served")


@pytest.mark.parametrize(
    ("columns", "secret"),
    [
        ({"dose": few(4.321987, 1, [""])}, "4.32198"),
        ({"dose": few(4.321987, 4, [""])}, "4.32198"),
        ({"ward": few("leprosy", 1, ["east", "west"])}, "leprosy"),
        ({"ward": few("leprosy", 4, ["east", "west"])}, "leprosy"),
    ],
)
def test_a_value_of_a_few_rows_stays_on_its_node(columns, secret):
    write_sites(geneva=columns)
    network = Watched(*TABLE)
    notes = network.run_on_server().summary["notes"]
    assert secret not in network.everything()
    assert f"geneva: It withholds what rests on fewer than 5 rows of: {min(columns)}." in notes
    network = Watched(*TABLE)
    network.configs["geneva"]["min-rows"] = 1
    Path("served").rename("first")
    network.run_on_server()
    assert secret in network.everything()


def test_moments_do_not_give_away_the_few_rows_that_differ():
    write_sites(everywhere=lambda _: {"extra": [0] * 60}, geneva={"extra": few(7321, 3, [0])})
    network = Watched(*TABLE, "data.keep=[extra]")
    loss = network.run_on_server().metrics["loss"]
    moments = network.description_of("geneva").profile.features[-1].moments
    assert (moments.mean, moments.squares) == (0, 0)
    assert loss < 1  # and they do not enter unscaled


@pytest.mark.parametrize(("column", "visits"), [("who", 1), ("patient", 1), ("patient", 10)])
def test_no_key_brings_back_the_patients_names(column, visits):
    write_sites(
        everywhere=lambda site: {column: [f"Muster {site} {n // visits}x" for n in range(60)]}
    )
    network = Watched(*TABLE, f"data.categorical=[{column}]", "data.group=none")
    notes = network.run_on_server().summary["notes"]
    assert "muster" not in network.everything()
    assert any(note.startswith("These columns are unused") and column in note for note in notes)
    for key in ("min-rows", "min_rows", "data.min_rows", "deploy.min_rows"):
        with pytest.raises(fedlab.InputError):
            compose([f"{key}=1"])


@pytest.mark.parametrize(
    ("columns", "keys", "kind"),
    [
        ({"dose": few("Anna Muster", 1, [1.5, 2.5, 3.5])}, (), "not a number. Columns: dose."),
        ({"ward": [f"Muster {n}" for n in range(60)]}, (), "identifiers. Columns: ward. Keys: d"),
        ({"outcome": few("MUSTER", 30, ["Muster"])}, (), "differ only in their spelling"),
        ({"ward": few("Muster", 30, ["Meier"])}, ("data.client=ward",), "its own rows alone"),
        ({"outcome": few("Muster", 1, ["yes", "no"])}, (), "no node has often enough"),
    ],
)
def test_an_error_names_the_node_and_its_kind_and_keeps_its_details(columns, keys, kind, caplog):
    write_sites(geneva=columns)
    network = Watched(*TABLE, *keys)
    message = network.refusal()
    assert "geneva" in message
    assert kind in message
    assert "muster" not in message.casefold() + network.everything()
    assert "Muster" in caplog.text or "60 different texts" in caplog.text


def test_an_exception_in_training_sends_its_type_alone(monkeypatch):
    def fail(*_):
        raise ValueError("row 7 is Anna Muster")

    write_sites()
    monkeypatch.setattr("clients.fedavg.FedAvgClient.train", fail)
    network = Watched(*TABLE)
    with pytest.raises(fedlab.RunError, match="basel, geneva, zurich: It raised ValueError"):
        network.run_on_server()
    assert "muster" not in network.everything()


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        ({"geneva": few("yes.", 30, ["no"])}, r"'yes' and 'yes\.' .*geneva has 'yes\.'"),
        ({"geneva": few("YES", 30, ["no"])}, "letter case.*geneva has 'YES'"),
        ({"geneva": few("yes.", 2, ["no"])}, "geneva: It has a label that differs from 'yes'"),
        ({"geneva": few(1, 30, [0])}, "numbers on geneva and text on zurich"),
        ({"geneva": np.linspace(0, 1, 60)}, "one of basel and geneva seems to have classes"),
        (
            {name: np.arange(60) % 10 + 10 * n for n, name in enumerate(NAMES)},
            "30 different whole numbers.*data.task",
        ),
        ({name: np.arange(60) % 20 for name in NAMES}, "to name none.*data.task=regression"),
    ],
)
def test_labels_are_checked_across_nodes(sites, message):
    write_sites(**{name: {"outcome": labels} for name, labels in sites.items()})
    with pytest.raises(fedlab.InputError, match=message):
        Watched(*TABLE).run_on_server()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"dose": few("low", 30, ["high"])}, "basel and geneva differ.*dose holds numbers on one"),
        ({"dose": few("low", 2, [""])}, "geneva: The column dose holds text on this node"),
        ({"dose": [9999] * 60}, r"On geneva the column dose is 9999.*codes=\[dose:9999\]"),
        ({"extra": few(1, 30, [2])}, "basel and geneva differ.*column extra"),
    ],
)
def test_columns_are_checked_across_nodes(columns, message):
    write_sites(geneva=columns)
    with pytest.raises(fedlab.InputError, match=message):
        Watched(*TABLE).run_on_server()


def test_two_nodes_with_one_file_are_refused():
    write_sites()
    Path("data/zurich.csv").write_bytes(Path("data/basel.csv").read_bytes())
    assert "basel and zurich read the same data" in Watched(*TABLE).refusal()


def write_arrays(geneva, others=(0, 1, 2) * 20, scale=1):
    Path("data").mkdir(exist_ok=True)
    for seed, name in enumerate(NAMES):
        y = np.array(geneva if name == "geneva" else others)
        x = scale * (np.random.default_rng(seed).random((len(y), 6)) + 3 * np.eye(6)[y]) / 4
        np.savez(f"data/{name}", x=x, y=y, x_test=x[::-1] / 2, y_test=y)


@pytest.mark.parametrize("method", ["rfl", "fedproto"])
def test_a_rare_class_trains_but_has_no_name_no_prototype_and_no_count(method):
    write_arrays([0] * 30 + [1] * 10 + [2] * 2)
    network = Watched(*ARRAYS, f"method={method}", "rounds=4", ending="npz")
    assert network.run_on_server().summary["classes"] == ["0", "1", "2"]
    assert network.description_of("geneva").classes == ["0", "1"]
    sent = [
        [
            content["ragged"]["classes"].numpy().tolist()
            for content in network.sent_by(name, "train")
        ]
        for name in ("basel", "geneva")
    ]
    assert sent == [[[0, 1, 2]] * 4, [[0, 1]] * 4]
    (low, high), *_ = (
        c["arrays"]["test/classes"].numpy() for c in network.sent_by("geneva", "evaluate")
    )
    assert (low[2], high[2]) == (0, 4)
    assert low[0] < high[0]
    for content in network.sent_by("geneva", "query.inspect"):  # 10 would give the 2 away
        assert set(content["ragged"]["counts"].numpy()[:, 1]) == {0, 30}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=6), st.integers(1, 8))
def test_no_reported_count_nor_the_remainder_is_small(counts, least):
    counts = torch.tensor(counts)
    told = reportable(counts, least)
    assert all(count == 0 or count >= least for count in counts[told])
    rest = counts[~told].sum()
    assert rest == 0 or rest >= least or rest == counts.sum()
    assert told.all() == bool(((counts == 0) | (counts >= least)).all())


def test_a_few_test_rows_give_no_score_and_the_rest_is_called_partial():
    own_files()  # geneva holds out 2 rows
    network = Watched(*ARRAYS, "data.test=0.25", "rounds=1", ending="npz")
    for name, rows in zip(NAMES, (60, 8, 60)):
        x = np.random.default_rng(rows + len(name)).random((rows, 6))
        np.savez(f"data/{name}", x=x, y=np.arange(rows) % 2)
    result = network.run_on_server()
    (content,) = network.sent_by("geneva", "evaluate")
    assert dict(content["metrics"]) == {"num-examples": 0}
    assert "arrays" not in content
    assert "partial_accuracy" in result.metrics
    assert "accuracy" not in result.metrics
    assert any("report no score of them: geneva" in note for note in result.summary["notes"])


def test_a_node_with_a_handful_of_rows_sends_no_mean():
    Path("data").mkdir()
    for name, rows in zip(NAMES, (100, 7, 120)):
        run = np.random.default_rng(rows).normal(size=(rows, 3))
        Path(f"data/{name}.csv").write_text(as_csv(run.tolist(), "abc"))
    network = Watched("method=cfl_federated", "data=file", "model.components=2", "data.test=0.2")
    assert "geneva: Its train split has fewer than 5 samples" in network.refusal()
    assert not network.sent_by("geneva", "query.describe")


@pytest.mark.parametrize(("scale", "told"), [(1, (0, 1)), (200, (0, 256)), (-3, (-4, 1))])
def test_the_value_range_is_nobodys_value(scale, told):
    write_arrays([0, 1, 2] * 20, scale=scale)
    arrays = dict(np.load("data/geneva.npz"))
    arrays["x"][0, 0] = 98765.5 if scale != 1 else 0.5
    np.savez("data/geneva", **arrays)
    context = Context(1, 1, Watched(ending="npz").configs["geneva"], RecordDict(), {})
    described = node.node_for({}, list(ARRAYS), {}, context)._describe(context)
    assert described.value_range == told


def test_an_expert_leaves_only_with_its_owners_consent_and_the_report_repeats_none():
    whole = own_files("text")
    network = Watched(*EXPERTS, "report.samples=true", ending="npz")
    network.configs["basel"]["share-expert"] = True
    assert "2 of 3 nodes cannot take part. geneva, zurich: This method sends" in network.refusal()
    assert not any(network.sent_by(name, "train") for name in NAMES)
    for config in network.configs.values():
        config["share-expert"] = True
    network.run_on_server()
    fedlab.run(*EXPERTS, *whole, "out=unasked")
    fedlab.run(*EXPERTS, *whole, "report.samples=true", "out=asked")
    shown = [
        "Drawn by" in Path(run, "report.html").read_text() for run in ("served", "unasked", "asked")
    ]
    assert shown == [False, False, True]


def test_a_server_that_does_not_ask_first_gets_no_expert_either(monkeypatch):
    own_files("text")
    monkeypatch.setattr("fedlab.deploy.server.require_agreement", lambda *_: None)
    network = Watched(*EXPERTS, ending="npz")
    with pytest.raises(fedlab.RunError, match=r"0 usable replies.*This method sends"):
        network.run_on_server()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ((), "files of its own, and data=digits would train on other data"),
        (("method=modular_experts",), "data=bundled_text would train on other data"),
        (("data=file", "data.path=data/basel.csv"), "Leave out data.path"),
        (("data=file", "data.test_file=test.csv"), "test_file in its site.json"),
    ],
)
def test_nodes_with_files_of_their_own_train_on_nothing_else(keys, message):
    write_sites()
    assert message in Watched(*keys).refusal()


def test_a_node_with_files_of_its_own_plays_no_simulated_client():
    write_sites()
    network = Watched(*TABLE, "data.path=data/basel.csv")
    header = ConfigRecord({"client": 0, "server-round": 1})
    ids = network.push_messages([Message(RecordDict({"config": header}), 100, "train")])
    assert "plays no simulated client" in network.pull_messages(ids)[0].error.reason


@pytest.mark.parametrize(
    "wrong",
    [
        {"min-rows": 0},
        {"min_rows": "5"},
        {"min-rows": True},
        {"share-expert": "no"},
        {"encoding": "x"},
    ],
)
def test_a_bad_setting_of_the_owners_is_never_taken_for_the_default(wrong):
    with pytest.raises(fedlab.InputError, match=min(wrong).replace("_", "-")):
        NodeConfig.read({"partition-id": 0, "num-partitions": 1} | wrong)


def test_a_table_is_read_once_until_it_or_a_key_changes(monkeypatch):
    write_sites()
    reads, load = [], own_data.load_data
    monkeypatch.setattr(own_data, "load_data", lambda c, own: reads.append(own) or load(c, own))
    network = Watched(*TABLE, "rounds=2")
    network.on_message = lambda *_: node._load.cache_clear()  # each gets a process of its own
    network.run_on_server()
    assert len(reads) == len(NAMES)
    assert Path("disks/basel/.cache").stat().st_mode & 0o077 == 0

    owner = NodeConfig.read(network.configs["basel"])
    config = compose([*TABLE, "engine=deploy", "clients=3"])
    kept, fresh = own_data.read_own_data(config, owner)[0], load(config, reads[-1])
    assert (len(reads), kept.fingerprint(), kept.profile) == (3, fresh.fingerprint(), fresh.profile)
    own_data.read_own_data(compose([*TABLE, "engine=deploy", "data.test=0.5"]), owner)
    own_data.read_own_data(config, owner)
    write_sites(basel={"ward": few("north", 30, ["west"])})
    assert own_data.read_own_data(config, owner)[0].profile != kept.profile
    assert len(reads) == 6


def test_a_node_with_a_full_disk_says_so_and_goes_on_once_it_is_freed(monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device", "/home/muster/state")

    write_sites()
    network = Watched(*TABLE, "method=local")
    with monkeypatch.context() as patch:
        patch.setattr("fedlab.nodes.own_data.write_checked", full)
        patch.setattr("fedlab.nodes.states.write_checked", full)
        with pytest.raises(fedlab.RunError, match=r"zurich: It raised OSError \(No space left"):
            network.run_on_server()
    assert network.run_on_server().summary["status"] == "completed"


def test_the_stored_run_decides_the_protocol_and_never_the_app():
    write_sites()
    network = Watched(*TABLE)
    forged = compose([*TABLE, "engine=deploy"]).model_copy(update={"protocol": 1})

    execute(forged, network, Path("served"), Display(quiet=True))
    assert yaml.safe_load(Path("served/config.yaml").read_text())["protocol"] == 2
    assert {unfold(m.content)["config"]["protocol"] for m in network.sent.values()} == {2}


def test_the_patients_names_do_not_come_back_as_classes():
    write_sites(
        everywhere=lambda site: {"patient": [f"Muster {site} {n // 6}x" for n in range(60)]}
    )
    network = Watched(*TABLE, "data.label=patient")
    assert "muster" not in network.refusal().casefold() + network.everything()


def test_a_note_tells_its_kind_and_keeps_its_text():
    write_sites(everywhere=lambda _: {"id": range(60)})
    Path("data/geneva.csv").write_text(Path("data/geneva.csv").read_text() + "1,2,east,,99\n")
    Path("data/geneva.csv").rename("data/Muster.csv")
    network = Watched(*TABLE)
    network.configs["geneva"]["data-path"] = "data/Muster.csv"
    notes = " ".join(network.run_on_server().summary["notes"])
    assert "geneva: Its log has a note on rows or columns that are left out." in notes
    assert "basel: These columns identify or count the rows, and are no inputs: id." in notes
    assert "muster" not in network.everything()


def test_a_node_has_its_own_encoding_and_test_file():
    write_sites(geneva={"ward": few("Süd", 30, ["west"])})
    header, *rows = Path("data/geneva.csv").read_text().splitlines()
    for name, part in (("geneva", rows[::3] + rows[1::3]), ("held-out", rows[2::3])):
        Path(f"data/{name}.csv").write_bytes("\n".join([header, *part]).encode("cp1252"))
    network = Watched(*TABLE)
    assert "geneva: Its data has a file that does not decode" in network.refusal()
    network.configs["geneva"] |= {"encoding": "windows-1252", "test-file": "data/held-out.csv"}
    geneva = network.run_on_server().summary["clients"][1]
    assert (geneva["train"], geneva["test"]) == (40, 20)
    assert "ward=süd" in json.loads(Path("served/inputs.json").read_text())["names"]


SCHEMA = """
classes: [maybe, "no", "yes"]
columns:
  age: {range: [18, 100]}
  dose: {range: [0, 10]}
  ward: {categories: [east, north, west]}
"""


def test_under_privacy_no_site_shows_in_the_model_or_its_metadata():
    keys = (*TABLE, "privacy=dp", "privacy.seeded=true")
    with pytest.raises(fedlab.InputError, match="must be public"):
        app_files(compose([*keys, "engine=deploy"]))
    Path("public.yaml").write_text(SCHEMA)
    write_files(
        Path("app"), app_files(compose([*keys, "data.schema=public.yaml", "engine=deploy"]))
    )
    Path("public.yaml").unlink()
    keys = (*keys, f"data.schema={read_settings(Path('app'))['data']['schema']}")
    odd = {"ward": few("north", 1, ["east"]), "outcome": few("maybe", 1, ["no"])}
    for run, geneva in (("with", odd), ("without", {})):
        write_sites(geneva=geneva)
        node._load.cache_clear()
        Watched(*keys).run_on_server().folder.rename(run)
    for name in ("inputs.json", "config.yaml"):
        assert Path("with", name).read_text() == Path("without", name).read_text()
    fedlab.run(*keys, "data.path=data", "out=local")
    assert rows_of("local")[0]["loss"] == pytest.approx(rows_of("without")[0]["loss"], abs=1e-8)
