"""A real process, killed with no chance to tidy up."""

import signal
from pathlib import Path

import pytest

import fedlab
from tests.machines import wait_for
from tests.nodes import ACROSS_RUNTIMES, own_files, require_same_run


@pytest.mark.usefixtures("no_charts")
def test_a_killed_run_resumes_from_its_checkpoint_to_the_same_result(machine):
    keys = (*ACROSS_RUNTIMES["rfl"][1:], *own_files(), "train.momentum=0.5", "checkpoint.every=2")
    process = machine.start("fedlab", "run", *keys, "rounds=99999", "out=killed")
    wait_for(lambda: list(Path("killed/checkpoint").glob("round-*.safetensors")))
    process.kill()
    assert process.wait(60) == -signal.SIGKILL
    before = (metrics := Path("killed/metrics.jsonl")).read_text().splitlines()
    rounds = f"rounds={len(before) + 2}"
    fedlab.resume("killed", rounds)
    assert metrics.read_text().splitlines()[:2] == before[:2]  # with their seconds: not done anew
    fedlab.run(*keys, rounds, "out=straight")
    require_same_run("straight", "killed")
