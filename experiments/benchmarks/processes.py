"""Runs a command, and measures its time and the memory of all its processes. Linux only."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from fedlab.deploy.machine import flower_environment
from fedlab.readers.download import cache_folder

_PATIENCE = 1800
_SAMPLING_SECONDS = 0.05
_GROWTH = 1.03


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # at the peak; a page that several processes share counts once


def go_offline(home: Path) -> None:
    """For all commands from here on. Without this file, Ray asks cloud metadata addresses."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ |= flower_environment(home / "flower") | {
        "FEDLAB_CACHE": str(cache_folder()),  # which would move with HOME
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "HOME": str(home),
        "RAY_ADDRESS": "local",  # and no cluster that was once started on this machine
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only
    }


def timed(*commands: Sequence[str], out: Path | None = None) -> Cost:
    """The commands run side by side. `flwr run` exits with 0 whatever happens, hence `out`."""
    with tempfile.TemporaryFile() as log, ExitStack() as stack:
        start, processes = time.perf_counter(), []
        for command in commands:
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)))
            stack.callback(processes[-1].terminate)
        peak = _peak_kilobytes(processes, start + _PATIENCE)
        seconds = time.perf_counter() - start
        if any(p.returncode != 0 for p in processes) or (out and not any(out.glob("*.jsonl"))):
            log.seek(0)
            sys.exit(f"{' '.join(commands[0])} failed:\n{log.read().decode()[-3000:]}")
    return Cost(seconds, peak * 1024 / 1e6)


def _peak_kilobytes(processes: list[subprocess.Popen[bytes]], deadline: float) -> int:
    """Resident sizes count shared pages twice, but are far cheaper to read than proportional
    ones. So those are read only when these have grown.
    """
    peak = resident_then = 0
    turns = itertools.count()
    while None in (codes := [p.poll() for p in processes]) and time.perf_counter() < deadline:
        if any(codes):
            break
        if next(turns) % 10 == 0:
            family = [child.pid for child in psutil.Process().children(recursive=True)]
        if (resident := _total(family, "status", "VmRSS:")) > _GROWTH * resident_then:
            resident_then = resident
            # Libraries that this process has loaded too would otherwise count by half.
            shared = _total([processes[0].pid], "status", "RssFile:")
            own = sum(_total(family, "smaps_rollup", key) for key in ("Pss_Anon:", "Pss_Shmem:"))
            peak = max(peak, own + max(shared, _total(family, "smaps_rollup", "Pss_File:")))
        time.sleep(_SAMPLING_SECONDS)
    return peak


def _total(pids: list[int], file: str, key: str) -> int:
    total = 0
    for pid in pids:
        with suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/{file}").read_text().split(key)[1].split()[0])
    return total
