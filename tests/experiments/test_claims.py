"""Every shipped claim, at its full size."""

import pytest

from fedlab.config import catalog
from fedlab.verify import verify


# `fal` includes its variants, which share runs with it.
@pytest.mark.parametrize("method", [name for name in catalog.claims() if "fal_" not in name])
def test_each_claim_holds_and_each_control_fails(method):
    records = verify(method)
    assert records
    assert [record for record in records if record["error"] or not record["passed"]] == []
