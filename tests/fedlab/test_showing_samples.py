import pytest

from fedlab.composing.federated import compose
from fedlab.setup import Setup

DEPLOYED = "engine=deploy deploy.connection=any"


@pytest.mark.parametrize(
    ("keys", "allowed"),
    [
        ("data=digits", True),
        ("data=fashion_mnist", True),
        ("method=modular_experts", True),
        ("data=mnist data.path=scans", False),
        ("data=file data.path=scans.npz", False),
        ("data=flower data.dataset=scans", False),
        ("method=modular_experts data=text data.path=letters", False),
        ("data=file data.path=scans.npz report.samples=true", True),
        (f"data=digits {DEPLOYED}", False),
        (f"data=file report.samples=true {DEPLOYED}", False),
    ],
)
def test_only_public_samples_are_shown_unasked_and_a_real_nodes_never(keys, allowed):
    assert Setup(compose(keys.split()), [], [], [], {}).may_show_samples is allowed
