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

        from fedlab.flower import private

        run = private.begin_run(1)
        message = Message(RecordDict(), 2, "train")
        private.set_message_id(message, "seven")
        assert (message.metadata.run_id, message.metadata.message_id) == (run.run_id, "seven")
        assert private.SERVER_NODE_ID == SUPERLINK_NODE_ID
        assert private.CLIENT_RAISED == ErrorCode.CLIENT_APP_RAISED_EXCEPTION
    except Exception as error:
        pytest.fail(
            f"Flower {flwr.__version__} moved what fedlab/flower/private.py uses: {error!r}"
        )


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
    assert offenders == {Path("fedlab/flower/private.py")}
