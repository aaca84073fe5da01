import sys

import pytest

from tests.machines import Machine


@pytest.fixture(autouse=True)
def needs_linux():
    if sys.platform != "linux":
        pytest.skip("these tests find their processes in /proc")


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine
