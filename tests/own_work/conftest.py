import pytest


@pytest.fixture(autouse=True)
def no_charts_unless_asked(request):
    if "no_drawing" not in request.fixturenames:
        request.getfixturevalue("no_charts")
