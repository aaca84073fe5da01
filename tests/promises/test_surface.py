import tomllib

import fedlab
from tests.promises.surface import LISTS, PAGE, lists


def test_the_page_lists_the_commands_keys_and_names_that_there_are():
    """An addition needs `python -m tests.promises.surface`. A removal breaks users' programs."""
    for listed, found in zip(LISTS.findall(PAGE.read_text()), lists(), strict=True):
        assert listed.splitlines() == found.splitlines()


def test_the_package_and_its_project_have_one_version():
    project = tomllib.loads((PAGE.parents[1] / "pyproject.toml").read_text())["project"]
    assert project["version"] == fedlab.__version__
