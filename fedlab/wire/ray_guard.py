"""Keeps Ray from asking cloud metadata addresses, which it does even with usage statistics off.

Only a file `ray_bootstrap_config.yaml` in the home folder stops that. So Ray starts under a
stand-in home, and each of our processes then returns to the real one.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

_REAL_HOME = "FEDLAB_REAL_HOME"
_HOME = "USERPROFILE" if os.name == "nt" else "HOME"


def leave_home(*, loopback: bool) -> None:
    """Call before Ray is imported."""
    if _REAL_HOME in os.environ:
        return
    home = Path(tempfile.mkdtemp(prefix="fedlab-ray-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ |= {_REAL_HOME: str(Path.home()), _HOME: str(home), "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # under `uv run`, it would install
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")  # or it warns at every start
    # Or a call that comes after the shutdown would start a second Ray, in the real home.
    os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
    if loopback:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")


def return_home() -> None:
    if home := os.environ.pop(_REAL_HOME, None):
        os.environ[_HOME] = home
