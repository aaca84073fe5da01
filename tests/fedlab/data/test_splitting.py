"""No sample, copy of one, or group is on two sides, and noise scores as chance does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import datasets
from sklearn.neighbors import KNeighborsClassifier

import fedlab
from fedlab import InputError
from fedlab.composing.federated import compose
from fedlab.data.splitting import holding
from fedlab.data.splitting.copies import find_copies
from fedlab.data.splitting.near_copies import find_near_copies
from fedlab.readers import hashing
from fedlab.readers.dataset import OwnData
from fedlab.tasks.lookup import load_data
from tests.helpers import saved


def load(*keys):
    return load_data(compose(keys))


def table(frame, name="t.csv"):
    frame.to_csv(name, index=False)
    return ("data=file", f"data.path={name}", "data.label=y")


def noise(rows, columns=30, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, columns)).round(4)).add_prefix("v")
    return frame.assign(y=rng.integers(2, size=rows))


def visits(patients=200, each=8, apart=0.35):
    """Visits are alike but no near copies, and the outcome is a coin for each patient."""
    own = noise(patients, 10).iloc[np.repeat(np.arange(patients), each)]
    numbers = np.random.default_rng(1).permutation(patients)[own.index] * 7 + 1000
    frame = own.reset_index(drop=True)
    return frame + noise(len(frame), 10, 2).assign(y=0) * apart, numbers


def memory_score(data, split="test"):
    """The accuracy of the nearest training sample, which is 1 if samples leak."""
    train, held = data.splits["train"], data.splits[split]
    model = KNeighborsClassifier(1).fit(train.x.flatten(1), train.y)
    return model.score(held.x.flatten(1), held.y)


def as_sets(data):
    return {s: {row.numpy().tobytes() for row in shards.x} for s, shards in data.splits.items()}


@pytest.mark.parametrize("keys", [(), ("data.client=site",), ("partition=dirichlet",)])
@pytest.mark.parametrize("values", ["real", "binary"])
def test_copies_stay_on_one_side_of_every_split(keys, values):
    frame = noise(100) if values == "real" else (noise(100) > 0).astype(int)
    frame = pd.concat([frame] * 5).sample(frac=1, random_state=0)
    frame = frame.assign(site=np.arange(500) % 3) if "data.client=site" in keys else frame
    data = load(*table(frame), "data.validation=0.2", *keys)
    train, test, val = as_sets(data).values()
    assert len(train) + len(test) + len(val) == len(train | test | val) == 100
    assert sum(int(sizes.sum()) for sizes in data.sizes.values()) == 500
    assert data.sizes["test"].sum() == pytest.approx(100, abs=10)
    assert data.regrouped


def test_a_run_on_copied_noise_scores_as_chance():
    result = fedlab.run(*table(pd.concat([noise(400)] * 5)), "rounds=10", "train.lr=0.3")
    assert result.metrics["accuracy"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("is_one_hot", [False, True])
@pytest.mark.parametrize("levels", [(2, 3), (2, 3, 4, 5), (2, 60, 3), (4,) * 6, (200, 2)])
@pytest.mark.parametrize("noisy", [0, 0.2])
def test_equal_rows_of_coarse_columns_are_no_copies(levels, is_one_hot, noisy):
    rng = np.random.default_rng(0)
    x = np.stack([rng.choice(n, 2000, p=rng.dirichlet(np.full(n, 3))) for n in levels], 1)
    y = (x[:, 0] % 2) ^ (rng.random(2000) < noisy)
    x = np.hstack([np.eye(n)[each] for n, each in zip(levels, x.T)]) if is_one_hot else x
    assert find_copies(x, y, hashing.of_rows(x)).tolist() == list(range(2000))


def test_rounded_numbers_and_rows_of_nothing_are_equal_by_nature():
    x = np.random.default_rng(0).normal(size=(400, 3))
    for natural in (x[:, :1].round(2), np.where(x[:, :1] > 2, np.nan, x)):
        assert find_copies(natural, np.zeros(400), hashing.of_rows(natural)).tolist() == [
            *range(400)
        ]
    twice = np.tile(x[:, :1], (2, 1))
    assert find_copies(twice, np.zeros(800), hashing.of_rows(twice)).tolist() == [*range(400)] * 2


@pytest.mark.parametrize("rows", [6, 12, 30])
def test_a_few_copies_of_measurements_stay_copies_when_some_labels_were_changed(rows):
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.normal(size=(rows, 5)), (2, 1)), np.tile(rng.integers(2, size=rows), 2)
    y[: rows // 3] ^= 1
    assert find_copies(x, y, hashing.of_rows(x)).tolist() == [*range(rows)] * 2


def test_a_blank_sample_that_is_common_does_not_hide_copies():
    x = np.vstack([np.zeros((300, 5)), *[np.random.default_rng(0).normal(size=(200, 5))] * 2])
    first = find_copies(x, np.zeros(700), hashing.of_rows(x))
    assert first.tolist() == [*range(500), *range(300, 500)]


def test_copies_leave_a_test_set_of_the_datas_own_and_are_counted():
    frame = noise(300)
    x, y = frame.drop(columns="y").to_numpy(), frame.y.to_numpy()
    arrays = {"x": x[:200], "y": y[:200], "x_test": x[130:].astype("f4"), "y_test": y[130:]}
    data = load(*saved(arrays))
    assert as_sets(data)["test"] == {row.tobytes() for row in x[200:].astype("f4")}
    assert "Of the 170 test samples, 70 are copies" in " ".join(data.notes)
    with pytest.raises(InputError, match="None is left"):
        load(*saved(arrays | {"x_test": x[:50], "y_test": y[:50]}))


@pytest.mark.parametrize(
    ("name", "spell", "keys"),
    [
        ("patient_id", int, ()),
        ("PatientID", "P-{}".format, ()),
        ("patient_id", int, ("data.ignore=[patient_id]",)),
        ("Subject", "{:07}".format, ("data.client=site",)),
        ("MRN", int, ("partition=classes", "partition.per_client=1")),
        ("id", int, ()),
        ("k", int, ("data.ignore=[k]",)),
        ("k", "x{}".format, ("data.ignore=[k]",)),
        ("k", int, ("data.group=K",)),
    ],
)
def test_a_patient_is_on_one_side_and_no_input(name, spell, keys):
    frame, numbers = visits()
    frame[name] = list(map(spell, numbers))
    frame = frame.assign(site=np.arange(1600) % 4) if "data.client=site" in keys else frame
    data = load(*table(frame), "data.validation=0.25", *keys)
    assert data.profile.inputs == [f"v{n}" for n in range(10)]
    assert all(sizes.sum() % 8 == 0 for sizes in data.sizes.values())
    assert data.sizes["test"].sum() == pytest.approx(320, rel=0.3)
    assert data.group_size == 8
    assert max(memory_score(data), memory_score(data, "val")) < 0.7


def test_without_groups_the_same_table_can_be_learnt_by_heart():
    frame, numbers = visits()
    assert memory_score(load(*table(frame.assign(patient_id=numbers)), "data.group=none")) > 0.9


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("k", lambda numbers: numbers),
        ("k", lambda numbers: [f"x{n}" for n in numbers]),
        ("height", lambda numbers: numbers / 13),
        ("ward_id", lambda numbers: np.arange(1600) % 25),
        ("subject", lambda numbers: np.arange(1600) % 6),
    ],
)
def test_an_unclear_column_gets_a_question_that_either_key_settles(name, column):
    frame, numbers = visits()
    keys = table(frame.assign(**{name: column(numbers)}))
    with pytest.raises(InputError, match=f"data.group={name}.*data.keep=.{name}"):
        load(*keys)
    assert not any(name in each for each in load(*keys, f"data.group={name}").profile.inputs)
    assert any(name in each for each in load(*keys, f"data.keep=[{name}]").profile.inputs)
    load(*keys, f"data.ignore=[{name}]")


def test_the_coarser_of_two_identifiers_is_the_group_and_crossed_ones_get_a_question():
    frame, numbers = visits()
    frame = frame.assign(patient_id=numbers, visit_id=np.arange(1600) // 2)
    assert "each patient_id" in " ".join(load(*table(frame)).notes)
    with pytest.raises(InputError, match=r"user_id, patient_id each seem.*data\.group"):
        load(*table(frame.assign(user_id=np.arange(1600) % 30)))


def test_a_patient_who_is_named_in_the_first_of_their_rows_alone_is_refused():
    frame, numbers = visits()
    frame["patient"] = np.where(np.arange(1600) % 8, "", numbers)
    with pytest.raises(InputError, match="row 3, column patient is missing"):
        load(*table(frame))


@pytest.mark.parametrize("name", ["id", "k", "timestamp"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_column_that_numbers_the_rows_is_no_input_unless_it_is_kept(name, step):
    frame = noise(400, 3).sort_values("y")
    frame[name] = np.random.default_rng(0).integers(1, 9, 400).cumsum()[::step]
    keys = table(frame.assign(timestamp=frame[name] + 0.5) if name == "timestamp" else frame)
    assert load(*keys).profile.inputs == ["v0", "v1", "v2"]
    assert name in load(*keys, f"data.keep=[{name}]").profile.inputs


@pytest.mark.parametrize("column", [np.arange(400) // 8, np.arange(400) / 7])
def test_a_column_that_follows_the_order_of_sorted_labels_gets_a_question(column):
    with pytest.raises(InputError, match=r"k only rises or falls.*data\.group=k"):
        load(*table(noise(400, 3).sort_values("y").assign(k=column)))


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
@pytest.mark.parametrize("order", ["as it is", "by its first column"])
def test_ordinary_tables_keep_all_their_columns_and_rows(name, order):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "y"})
    frame = frame if order == "as it is" else frame.sort_values(frame.columns[0])
    data = load(*table(frame), f"data.task={'regression' if name == 'diabetes' else 'auto'}")
    # But for pixels at the border of the digits, whose mean would show a few rows' values.
    unused = [column for column in frame.columns[:-1] if column not in data.profile.inputs]
    assert all(0 < (frame[column] > 0).sum() < 8 for column in unused)
    assert data.profile.inputs == list(frame.columns[:-1].drop(unused))
    assert data.sizes["test"].sum() == pytest.approx(len(frame) / 5, abs=3)
    assert data.sizes["test"].sum() + data.sizes["train"].sum() == len(frame)


def sites(rows=300):
    """A regression whose label is the row's number, so that a split can be read off it."""
    return noise(rows, 3).assign(y=np.arange(rows) + 0.5, site=np.arange(rows) % 3)


def rows_in(data, split="test"):
    target, y = data.profile.target, data.splits[split].y.double()
    y = y if data.raw_columns else y * target.spread + target.mean
    return sorted(y.long().tolist())


def test_pooled_and_federated_runs_share_a_test_set_whichever_inputs_they_have():
    keys = (*table(sites()), "data.client=site")
    others = [("partition=iid", "clients=1"), ("partition=quantity",), ("data.ignore=[v1]",)]
    federated = load(*keys)
    assert federated.sizes["test"].tolist() == pytest.approx([20, 20, 20], abs=12)
    for data in (load(*keys, *more, "data.validation=0.1") for more in others):
        assert (rows_in(data), data.test_set) == (rows_in(federated), federated.test_set)
    assert load(*keys, "seed=1").test_set != federated.test_set


def on_nodes(frame, *keys):
    config = compose(["data=file", "data.label=y", "engine=deploy", "clients=3", *keys])
    for site, own in frame.groupby("site"):
        own.drop(columns="site").to_csv(f"{site}.csv", index=False)
    return [load_data(config, OwnData(Path(f"{site}.csv"), site, 3)) for site in range(3)]


def test_nodes_put_a_patient_whom_they_share_on_one_side_as_one_file_would():
    frame = sites().assign(patient_id=np.arange(300) // 3)  # once at each site
    tested = [rows_in(data) for data in on_nodes(frame)]
    assert len({tuple(row // 3 for row in rows) for rows in tested}) == 1
    assert sorted(np.concatenate(tested)) == rows_in(load(*table(frame), "data.client=site"))


def test_nodes_with_the_same_rows_in_other_orders_hold_out_the_same_ones():
    frame = pd.concat([sites().sample(frac=1, random_state=n).assign(site=n) for n in range(3)])
    first, *others = (rows_in(data) for data in on_nodes(frame))
    assert others == [first, first]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sizes", [(300, 200, 60), (300, 8, 8)])
def test_no_node_trains_on_a_row_that_another_holds_out(sizes, seed):
    whole = sites()
    frame = pd.concat(
        [whole.sample(size, random_state=seed + n).assign(site=n) for n, size in enumerate(sizes)]
    )
    frame = pd.concat([frame, frame[frame.site == 0].head(100)])  # copies on one node alone
    nodes = on_nodes(frame, "data.validation=0.1", f"seed={seed}")
    train, val, test = (
        {row for data in nodes for row in rows_in(data, split)}
        for split in ("train", "val", "test")
    )
    assert not train & val
    assert not (train | val) & test
    assert len(test) == pytest.approx(60, abs=21)  # three standard deviations


def test_a_node_too_small_for_a_test_row_trains_as_it_would_in_a_simulation():
    frame = sites().groupby("site").head(6)
    unscored = 0
    for seed in range(6):
        nodes = on_nodes(frame, f"seed={seed}")
        simulated = load(*table(frame), "data.client=site", f"seed={seed}")
        trained = sorted(row for data in nodes for row in rows_in(data, "train"))
        assert trained == rows_in(simulated, "train")
        assert simulated.sizes["test"].all()
        unscored += sum(not data.sizes["test"].any() for data in nodes)
    assert unscored


def test_a_node_never_trains_on_a_row_whose_lot_holds_it_out():
    with pytest.raises(InputError, match="all of this node's samples are held out"):
        on_nodes(sites().groupby("site").head(6), "data.test=0.99")


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d.%m.%Y", "%d %b %Y", "%Y%m%d"]
)
@pytest.mark.parametrize("keys", [("data.client=site",), ("data.ignore=[site]",)])
def test_the_latest_rows_are_held_out_and_those_before_them_validate(form, keys):
    days = pd.Timestamp("2024-11-20") + pd.to_timedelta(np.arange(300) // 3, "D")
    frame = sites().assign(day=days.strftime(form)).sample(frac=1, random_state=0)
    data = load(*table(frame), "data.time=day", "data.validation=0.25", *keys)
    assert (rows_in(data), rows_in(data, "val")) == ([*range(240, 300)], [*range(180, 240)])
    assert data.profile.inputs == ["v0", "v1", "v2"]


def test_a_late_row_of_a_known_patient_is_left_out():
    frame = sites().assign(day=np.arange(300), patient_id=(np.arange(300) + 5) // 10)
    keys = ("data.time=day", "data.ignore=[site]")
    assert rows_in(load(*table(frame), *keys)) == [*range(245, 300)]
    with pytest.raises(InputError, match=r"None is left.*data\.group=none"):
        load(*table(frame.assign(patient_id=np.arange(300) % 20)), *keys)


@pytest.mark.parametrize(
    ("day", "message"),
    [("01/02/2024", "day or the month"), ("", "row 2.* is missing"), ("May", "no date")],
)
def test_times_that_have_no_clear_order_are_refused(day, message):
    with pytest.raises(InputError, match=message):
        load(*table(sites().assign(day=[day] + ["2024-01-01"] * 299)), "data.time=day")


@pytest.mark.parametrize("has_sites", [True, False])
def test_a_test_file_loses_its_copies_and_known_patients(has_sites):
    frame = sites().assign(patient_id=np.arange(300) // 4)
    later = pd.concat([frame[198:], frame[:5].assign(patient_id=999)])[frame.columns[::-1]]
    table(later if has_sites else later.drop(columns="site"), "later.csv")
    data = load(*table(frame[:198]), "data.client=site", "data.test_file=later.csv")
    assert (rows_in(data, "train"), rows_in(data)) == ([*range(198)], [*range(200, 300)])
    assert "5 are copies of training samples and 2 have a patient_id" in " ".join(data.notes)


def test_arrays_have_groups_times_and_a_test_file():
    x, y = np.arange(200.0)[:, None] / 7, np.arange(200) // 4 % 2

    def held(arrays, *keys):
        data = load(*saved({"x": x, "y": y} | arrays), *keys)
        return sorted((data.splits["test"].x[:, 0] * 7).round().long().tolist())

    for arrays, keys in [
        ({"Patient_IDs": np.arange(200) // 4}, ()),
        ({"k": np.arange(200) // 4}, ["data.group=k"]),
    ]:
        assert (
            np.unique(np.array(held(arrays, *keys)) // 4, return_counts=True)[1].tolist()
            == [4] * 10
        )
    assert held({"at": np.datetime64("2024-01-01") - np.arange(200)}, "data.time=at") == [
        *range(40)
    ]
    np.savez("later.npz", x_test=x[-5:] + 3 / 7, y_test=[1] * 5)
    assert held({}, "data.test_file=later.npz")[-3:] == [200, 201, 202]


@pytest.mark.parametrize(
    ("name", "keys"), [("patient{}_{}", ()), ("P{}_slice{}", ()), ("{}-{}", ("data.group=^\\d+",))]
)
def test_images_of_one_patient_and_copies_stay_together(name, keys):
    rng = np.random.default_rng(0)
    for patient in range(20):
        Path("images", "ab"[patient % 2]).mkdir(parents=True, exist_ok=True)
        for view in range(3):
            own = rng if view else np.random.default_rng(pair := patient // 4 * 4 + patient % 2)
            pixels = np.append(pair, own.integers(255, size=15))  # two patients share a view
            file = Path("images", "ab"[patient % 2], name.format(patient, view) + ".png")
            Image.fromarray(pixels.reshape(4, 4).astype("u1")).save(file)
    data = load("data=file", "data.path=images", "clients=2", *keys)
    train, test = (set(shards.x[:, 0, 0, 0].tolist()) for shards in data.splits.values())
    assert (len(train), len(test), train & test) == (8, 2, set())


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 15)), min_size=1, max_size=60),
    st.floats(0.05, 0.95),
)
def test_units_are_held_out_whole_and_every_client_keeps_something(samples, share):
    clients, units = np.array(samples).T
    lots = np.random.default_rng(0).random(len(units))
    for choose in (holding.by_share, holding.by_lot):
        held = holding.leaving_some(choose(clients, units, lots, share), clients, units, lots)
        assert not set(units[held]) & set(units[~held])
        assert set(clients[~held]) == set(clients)


@pytest.mark.parametrize("kind", ["rounded", "jittered", "visits"])
def test_near_copies_stay_together_too(kind):
    frame = noise(200)
    frame = {
        "rounded": lambda: pd.concat([frame.round(places) for places in (3, 2, 1)]),
        "jittered": lambda: pd.concat(
            [frame + noise(200, seed=n).assign(y=0) * 1e-4 for n in (1, 2, 3)]
        ),
        "visits": lambda: visits(apart=0.1)[0],
    }[kind]()
    data = load(*table(frame))
    assert memory_score(data) < 0.7
    assert data.sizes["test"].sum() == pytest.approx(len(frame) / 5, rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_clusters_curves_and_grids_have_no_near_copies(seed):
    rng = np.random.default_rng(seed)
    along = rng.random(1000)
    blobs, labels = datasets.make_blobs(1000, 8, centers=20, cluster_std=0.01, random_state=seed)
    for x, classes in [
        (blobs, len(set(labels))),
        (datasets.make_blobs(1000, 8, centers=4, cluster_std=0.01, random_state=seed)[0], 2),
        (np.stack([along, along**2, np.sin(9 * along)], 1), 2),
        (np.column_stack([along, rng.integers(3, size=(1000, 4))]), 2),
        (np.unique(rng.integers(12, size=(1000, 3)), axis=0), 2),
        (rng.lognormal(0, 2, (1000, 5)), 2),
        (rng.normal(size=(30, 2)), 2),
    ]:
        assert find_near_copies(x, classes, True).tolist() == [*range(len(x))]


@pytest.mark.parametrize(
    ("name", "spell", "keys"),
    [
        ("patient_id", "P{}_V{}", ()),
        ("name", "phon_R01_S{}_{}", ()),
        ("barcode", "TCGA-AA-{}-0{}A", ("data.ignore=[barcode]",)),
        ("surname", "Meier{}", ()),
        ("born", "{}-01-01", ("data.ignore=[born]",)),
    ],
)
def test_a_patient_is_known_by_a_name_a_birthday_or_the_beginning_of_a_code(name, spell, keys):
    frame, numbers = visits()
    frame[name] = [spell.format(number, row % 8) for row, number in enumerate(numbers)]
    frame = frame.sample(frac=1, random_state=0)  # or the order of the rows shows the patients
    assert memory_score(load(*table(frame.drop(columns=name)))) > 0.9
    data = load(*table(frame), *keys)
    assert (len(data.profile.inputs), data.group_size) == (10, 8)


def test_a_person_like_column_does_not_hide_the_real_patient():
    frame, numbers = visits()
    frame = frame.assign(chart=numbers, user_id=np.random.default_rng(0).integers(30, size=1600))
    with pytest.raises(InputError, match=r"data\.group=chart"):
        load(*table(frame))


def test_a_test_file_must_name_its_patients():
    frame, numbers = visits()
    table(frame[::8], "later.csv")
    keys = table(frame.assign(patient_id=numbers)[np.arange(1600) % 8 > 0])
    with pytest.raises(InputError, match=r"later\.csv lacks the column patient_id"):
        load(*keys, "data.test_file=later.csv")


def test_a_few_people_under_any_name_get_the_question_but_a_telling_category_does_not():
    frame, numbers = visits(12, 40)
    with pytest.raises(InputError, match=r"data\.group=k"):
        load(*table(frame.assign(k=[f"x{n}" for n in numbers])))
    rng = np.random.default_rng(0)
    codes = rng.integers(60, size=1500)
    frame = noise(1500, 5).assign(icd=[f"C{n}" for n in codes])
    frame["y"] = rng.random(1500) < rng.choice([0.1, 0.9], 60)[codes]
    assert len(load(*table(frame)).profile.inputs) == 65


def test_school_subjects_are_asked_about_and_are_no_group_once_kept():
    subjects = np.array(["art", "biology", *(f"kind {letter}" for letter in "abcdefghij")])
    keys = table(noise(600, 3).assign(subject=subjects[np.arange(600) % 12]))
    with pytest.raises(InputError, match=r"data\.keep=.subject"):
        load(*keys)
    assert load(*keys, "data.keep=[subject]").group_size == 1


def test_a_clock_beside_a_series_and_a_sorted_dose_get_a_question():
    walks = noise(600, 4).drop(columns="y").cumsum()
    frame = walks.drop(columns="v3").assign(
        y=walks.v3 > walks.v3.median(), timestamp=np.arange(600)
    )
    with pytest.raises(InputError, match=r"data\.time=timestamp"):
        load(*table(frame))
    frame = noise(100, 2).assign(dose=np.arange(100) * 5)
    with pytest.raises(InputError, match=r"data\.keep=.dose"):
        load(*table(frame.assign(y=frame.dose / 100 + frame.v0 / 3)))


def test_copies_that_differ_in_one_column_get_one_question():
    frame = pd.concat([noise(200, 8).assign(wave=wave) for wave in (1, 2, 3)])
    with pytest.raises(InputError, match=r"^Rows that agree in the column v0, v1.*data\.group=v0"):
        load(*table(frame))
    splits = load(*table(frame), "data.group=v0").splits.values()
    train, test = ({row[:7].numpy().tobytes() for row in shards.x} for shards in splits)
    assert len(train) + len(test) == len(train | test) == 200


def test_near_copies_are_found_among_large_images():
    x = np.random.default_rng(0).integers(250, size=(15, 3, 256, 256), dtype="u1")
    assert find_near_copies(np.concatenate([x, x + 1]), 2, False).tolist() == [*range(15)] * 2


@pytest.mark.parametrize("spell", ["x{}", "P{}_V{}"])
def test_a_test_file_must_have_a_group_that_was_found_by_its_values(spell):
    frame, numbers = visits()
    table(frame[::8], "later.csv")
    frame["k"] = [spell.format(number, row % 8) for row, number in enumerate(numbers)]
    keys = table(frame[np.arange(1600) % 8 > 0])
    with pytest.raises(InputError, match=r"later\.csv lacks the column k"):
        load(*keys, "data.ignore=[k]", "data.test_file=later.csv")
