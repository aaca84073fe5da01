"""The seconds until a default recipe prints its first result, with its model already downloaded.

python -m experiments.benchmarks.first_results [METHOD ...]
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from fedlab.config import catalog


def first_result(method: str) -> tuple[float, str]:
    """Return the seconds and the line, which is the report's path if nothing comes before that."""
    command, start = [sys.executable, "-m", "fedlab", "run", f"method={method}"], time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdout is not None
        try:
            lines = (line for line in process.stdout if line.startswith(("So far", "Report")))
            line = next(lines, "It failed.")
            return time.monotonic() - start, line.strip()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    for name in sys.argv[1:] or filter(catalog.is_single_node, catalog.names("method")):
        seconds, shown = first_result(name)
        print(f"| {name} | {seconds:.0f} | {shown} |", flush=True)
