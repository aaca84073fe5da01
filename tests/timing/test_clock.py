"""Simulated time in synchronous rounds, against arithmetic by hand and against plain FedAvg."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedlab
from fedlab import InputError
from tests.helpers import assemble, blobs, contents, gap, rows_of, saved, trained

SIZES, SPEEDS = (20, 10, 30, 10, 20, 10), (0.1, 0.5, 0.01, 0.4, 0.3, 0.15)  # 2, 5, .3, 4, 6, 1.5 s
HEADER = "client,seconds_per_sample,down_mbits,up_mbits"


def clock(lines=None, header=HEADER, **more):
    lines = lines or [f"{client},{speed},1000,1000" for client, speed in enumerate(SPEEDS)]
    for name, values in more.items():
        header, lines = f"{header},{name}", [f"{a},{b}" for a, b in zip(lines, values)]
    Path("devices.csv").write_text("\n".join([header, *lines]))
    return "clock=file", "clock.path=devices.csv"


@pytest.fixture
def data():
    return [*saved(blobs(SIZES)), "dtype=float64"]


def test_a_task_takes_its_latency_its_transfers_and_its_samples(data):
    keys = clock([f"{client},0.153,2.21,0.5" for client in range(6)], latency=[0.25] * 6)
    rows = [run.train(n) for run in [assemble(*data, *keys, "train.epochs=2")] for n in (1, 2)]
    down, up = (8 * rows[0][name] / 6 for name in ("bytes_down", "bytes_up"))
    seconds = 0.25 + down / 2.21e6 + 2 * 30 * 0.153 + up / 0.5e6
    assert [row["simulated_seconds"] for row in rows] == pytest.approx([seconds, 2 * seconds])


@pytest.mark.parametrize("keys", ["compression=quantise", "method=rfl model=mlp"])
def test_smaller_messages_save_their_time(data, keys):
    slow = clock([f"{client},1e-12,0.008,0.008" for client in range(6)])  # 1 kB a second
    plain, small = (assemble(*data, *slow, *own).train(1) for own in ([], keys.split()))
    assert small["simulated_seconds"] < 0.7 * plain["simulated_seconds"]
    assert small["simulated_seconds"] == pytest.approx(
        (small["bytes_up"] + small["bytes_down"]) / 6e3
    )


@pytest.mark.parametrize(
    "keys", ["clock=institutions", "clock=phones clock.availability=1 round.deadline=1e6"]
)
def test_a_clock_that_cuts_nobody_changes_no_weight(data, keys):
    plain, timed = (trained(*data, "fraction=0.5", *own, rounds=3) for own in ([], keys.split()))
    assert gap(plain.strategy.model, timed.strategy.model) < 1e-14


@pytest.mark.parametrize("engine", ["local", "messages"])
@pytest.mark.parametrize("method", ["fedavg", "scaffold", "local"])
@pytest.mark.parametrize(
    ("keys", "seconds"), [("round.deadline=3", 3), ("fraction=0.5 round.invite=2", 2)]
)
def test_a_cut_round_equals_the_round_of_those_kept(data, keys, seconds, method, engine):
    timed = assemble(*data, *clock(), *keys.split(), f"method={method}", f"engine={engine}")
    plain = assemble(*data, f"method={method}")
    plain.strategy.sample = lambda _: np.array([0, 2, 5])
    for server_round in (1, 2):
        ours, theirs = timed.train(server_round), plain.train(server_round)
        assert ours.pop("simulated_seconds") == pytest.approx(server_round * seconds, abs=1e-3)
        assert ours == pytest.approx(
            theirs | {"late_clients": 3, "bytes_down": 2 * theirs["bytes_down"]}
        )
    expected = {name: value for name, value in plain.snapshot().items() if value.numel()}
    assert gap({name: timed.snapshot()[name] for name in expected}, expected) < 1e-12
    assert timed.scheduler.timeline.counts[:, 1].tolist() == [2, 0, 2, 0, 0, 2]


def test_a_deadline_that_nobody_meets_changes_nothing_and_never_reads_the_real_clock(data):
    run = assemble(*data, *clock(), "round.deadline=1e-9", "method=rfl", "model=mlp", "workers=2")
    before = {n: v.clone() for n, v in run.snapshot().items() if not n.startswith("scheduler/")}
    row = run.train(1)
    assert (row["late_clients"], row["skipped_rounds"], row.get("failed_clients")) == (6, 1, None)
    assert gap({name: run.snapshot()[name] for name in before}, before) == 0


def test_a_round_with_fewer_replies_in_time_than_its_quorum_is_skipped(data):
    rows = [
        assemble(*data, *clock(), "round.deadline=3", f"round.quorum={n}").train(1) for n in (3, 4)
    ]
    assert [row.get("skipped_rounds") for row in rows] == [None, 1]


def test_the_report_draws_the_time_and_names_the_clients_that_never_counted(data):
    result = fedlab.run(*data, *clock(), "round.deadline=3", "rounds=2")
    page = (result.folder / "report.html").read_text()
    assert "No update was used from 3 of the 6 clients: 1, 3, 4." in page
    assert all(title in page for title in ("Timeline", "Participation", "in simulated time"))


@settings(max_examples=8)
@given(st.floats(0.05, 0.9), st.integers(0, 99), st.sampled_from(["fedavg", "fedbuff"]))
def test_a_task_that_counts_lies_within_its_devices_time_online(share, seed, method):
    keys = ("clock=phones", f"clock.availability={share}", "clock.period=40", f"seed={seed}")
    run = trained(*saved(blobs([4] * 12)), *keys, "fraction=0.4", f"method={method}", rounds=25)
    tasks, devices = run.scheduler.timeline.tasks, run.scheduler._devices
    assert any(is_used for *_, is_used in tasks)
    for client, start, end, is_used in tasks:
        begins = (start + devices._phase[client]) % 40
        assert end - start > 1e-9  # none begins as its device goes offline
        assert begins + end - start <= 40 * share + 1e-9
        assert is_used or begins + end - start == pytest.approx(40 * share)


def test_the_presets_have_their_medians_and_spreads():
    setup = assemble(*saved(blobs([1] * 4000)), "clock=phones").setup
    own = setup.config.clock.specifications(setup)
    assert np.median(own.seconds_per_sample) == pytest.approx(0.0136, rel=0.05)
    assert np.divide(*np.percentile(own.seconds_per_sample, [95, 5])) == pytest.approx(7.2, rel=0.1)
    assert np.log(own.up_mbits / 2.2).std() == pytest.approx(0.8, rel=0.05)


def test_a_resume_gives_the_same_bits_and_refuses_other_devices(data, no_charts):
    keys = (
        *data,
        *clock(availability=[0.5] * 6),
        "clock.period=20",
        "fraction=0.4",
        "round.invite=1.5",
    )
    result = fedlab.run(*keys, "rounds=8", "out=straight")
    fedlab.run(*keys, "rounds=3", "out=resumed")
    assert fedlab.resume("resumed", "rounds=8").summary["clients"] == result.summary["clients"]
    assert rows_of("resumed") == rows_of("straight")
    assert contents("resumed", "model.*") == contents("straight", "model.*")
    lost = sum(client["lost_tasks"] for client in result.summary["clients"])
    assert lost == sum(row.get("late_clients", 0) for row in result.history) > 0
    clock()
    with pytest.raises(InputError, match=r"clock\.path"):
        fedlab.resume("resumed", "rounds=9")


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_time(data):
    expected = assemble(*data, *clock()).train(1)["simulated_seconds"]
    lines = [f"{c};{str(s).replace('.', ',')};1000;1000;x" for c, s in enumerate((*SPEEDS, 9))][
        ::-1
    ]
    keys = clock(lines, "\ufeffClient; Seconds_per_sample;down_mbits;up_mbits;owner")
    assert assemble(*data, *keys).train(1)["simulated_seconds"] == expected


@pytest.mark.parametrize(
    ("last", "more", "message"),
    [
        ("7,1,1,1", {}, "no row for the client 5"),
        ("4,1,1,1", {}, "several rows for the client 4"),
        ("5,0,1,1", {}, "row 7, column seconds_per_sample.*above 0"),
        ("5,1,-2,1", {}, "row 7, column down_mbits.*above 0"),
        ("5,1,1,", {}, "row 7, column up_mbits.*above 0"),
        ("5,fast,1,1", {}, "'fast' is not a number"),
        ("5,1,1,1", {"availability": [1] * 5 + [80]}, "at most 1"),
        ("5,1,1,1", {"latency": [0] * 5 + [-1]}, "0 or more"),
        ("5,1,1,1", {"availabilty": [1] * 6}, "Did you mean availability"),
    ],
)
def test_a_bad_table_is_refused_before_any_work(data, last, more, message):
    keys = clock([*(f"{client},1,1,1" for client in range(5)), last], **more)
    with pytest.raises(InputError, match=message):
        fedlab.run(*data, *keys, "out=run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("round.invite=1.3", "needs a clock"),
        ("clock=phones round.invite=1.3", "adds no client"),
        ("clock=phones privacy=dp", "must not depend on the others"),
        ("clock=institutions privacy=dp fraction=0.5 round.invite=2", "must not depend"),
        ("clock=phones method=multitask", "needs every client"),
        ("clock=phones method=pooled", "Leave out clock"),
        ("clock=phones engine=deploy", "simulation only"),
        ("clock=file", r"needs a value for clock\.path"),
    ],
)
def test_what_does_not_fit_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        assemble(*keys.split())
