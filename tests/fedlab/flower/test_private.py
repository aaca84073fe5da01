import re
from pathlib import Path

import flwr
import pytest

from fedlab.config.catalog import INSTALL_ROOT

PUBLIC = (
    "flwr.app",
    "flwr.clientapp",
    "flwr.serverapp",
    "flwr.serverapp.strategy",
    "flwr.simulation",
)


def test_flower_still_has_the_private_names_that_we_use():
    try:
        from flwr.app import Message, RecordDict
        from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
        from flwr.superlink.routers.fleet.router import router

        from fedlab.wire import private
        from fedlab.wire.grid import InProcessGrid

        run = private.begin_run(1)
        message = Message(RecordDict(), 2, "train")
        private.set_message_id(message, "seven")
        assert (message.metadata.run_id, message.metadata.message_id) == (run.run_id, "seven")
        grid = InProcessGrid(None, 1)
        assert not private.is_ray(grid)
        assert not private.is_deployment(grid)
        assert private.flower_home().is_absolute()
        assert private.parse_run_config(["a=1 b='c'"]) == {"a": 1, "b": "c"}
        assert private.read_app(INSTALL_ROOT)[1]["keys"] == ""
        assert private.load_app("flwr.app:Message", INSTALL_ROOT) is Message
        assert {private.NODE_PULLS, private.NODE_PUSHES} <= {route.path for route in router.routes}
        assert private.SERVER_NODE_ID == SUPERLINK_NODE_ID
        assert private.CLIENT_RAISED == ErrorCode.CLIENT_APP_RAISED_EXCEPTION
    except Exception as error:
        pytest.fail(f"Flower {flwr.__version__} moved what fedlab/wire/private.py uses: {error!r}")


def test_no_other_module_imports_flowers_private_api():
    offenders = {
        path.relative_to(INSTALL_ROOT)
        for package in ("fedlab", "strategies", "clients", "experiments")
        for path in (INSTALL_ROOT / package).rglob("*.py")
        for module in re.findall(
            r"^\s*(?:from|import) (flwr[\w.]*)", path.read_text(), re.MULTILINE
        )
        if module not in PUBLIC
    }
    assert offenders == {Path("fedlab/wire/private.py")}
