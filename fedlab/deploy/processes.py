"""Starts and stops the machines of a federation, on Linux and macOS.

A running machine holds a lock on its file `pid`, so a number that is left there after a crash is
never taken for a live process.
"""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedlab.deploy.guard.audit import AUDIT
from fedlab.deploy.machine import (
    NODE_CANNOT_JOIN,
    NODE_READY,
    NODE_REFUSED,
    SERVER_READY,
    run_machine,
)
from fedlab.nodes.config import NodeConfig
from fedlab.nodes.policy import POLICY, TEMPLATE, Policy
from fedlab.nodes.sites import SERVER, Site, sites_in
from fedlab.support import atomic
from fedlab.support.errors import InputError, RunError

_START_SECONDS = 120  # a node that crashed is refused for the first minute
_SILENT_SECONDS = 30
_STOP_SECONDS = 20


def up(folder: Path, data: str | None, foreground: bool) -> Iterator[str]:
    """Yields a line for each machine once it is ready."""
    sites = sites_in(folder)
    if len(sites) > 1 and (data or foreground):
        raise InputError("--data and --foreground are for one machine's folder.")
    if data is not None:
        if sites[0].role == SERVER:
            raise InputError("--data is for a node. The server holds no data.")
        if _pid_of(sites[0]):
            raise InputError(f"Stop the {sites[0].label} before you change its data.")
        sites = [replace(sites[0], data=str(Path(data).expanduser().absolute()))]
    for site in sites:
        _check(site)
    if data is not None:
        sites[0].write()
    if foreground:
        run_machine(sites[0], _claim(sites[0]))
        return
    started: list[Site] = []
    try:
        for group in (
            [s for s in sites if s.role == SERVER],
            [s for s in sites if s.role != SERVER],
        ):
            yield from (f"The {site.label} is running already." for site in group if _pid_of(site))
            starting = [(site, *_launch(site)) for site in group if not _pid_of(site)]
            started += [site for site, _, _ in starting]
            for site, process, offset in starting:
                yield from _wait_until_ready(site, process, offset)
                yield f"The {site.label} is running. Log: {site.folder / 'flower.log'}"
    except BaseException:
        _stop(started)
        raise


def down(folder: Path) -> Iterator[str]:
    sites = sites_in(folder)
    running = [site for site in sites if _pid_of(site)]
    # Nodes first: they sign off, and can then come back at once.
    _stop([site for site in running if site.role != SERVER])
    _stop(running)
    for site in sites:
        yield f"The {site.label} {'has stopped' if site in running else 'was not running'}."


def _check(site: Site) -> None:
    for what, given in (("data", site.data), ("test file", site.test_file)):
        if (path := site.path(given)) and not Path(path).exists():
            raise InputError(f"The {what} of the {site.label} is not there: {given}")
    if site.role != SERVER:
        # Release 0.1.0 had neither. A policy that was lost later must not become the open one.
        if not any((site.folder / name).exists() for name in (POLICY, AUDIT)):
            atomic.write(site.folder / POLICY, TEMPLATE, private=True)
        if mistake := Policy.read(site.folder / POLICY).mistake_for(site):
            raise InputError(mistake)
        try:
            NodeConfig.read(site.node_config())
        except InputError as error:
            raise InputError(f"{site.folder / 'site.json'}: {error}") from None
    for secret in (*site.folder.glob("*.key"), *site.folder.glob("*.token")):
        if secret.stat().st_mode & 0o077:
            raise InputError(f"Others can read {secret}. Run chmod 600 on it.")
    if site.role == SERVER and not _pid_of(site):
        for host, port in ((str(site.listen), site.port), ("127.0.0.1", site.port + 1)):
            try:
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                socket.create_server((host, port), family=family).close()
            except OSError as error:
                raise InputError(
                    f"Cannot listen on {host}, port {port}: {error.strerror}"
                ) from None


def _claim(site: Site) -> int:
    descriptor = os.open(site.folder / "pid", os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(10):  # whoever looks at the lock holds it for a moment
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"{os.getpid()}\n".encode())
            return descriptor
        time.sleep(0.05)
    raise InputError(f"The {site.label} is running already.")


def is_running(site: Site) -> bool:
    return bool(_pid_of(site))


def _pid_of(site: Site) -> int | None:
    with suppress(FileNotFoundError), (site.folder / "pid").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read() or 0)
    return None


def _launch(site: Site) -> tuple[subprocess.Popen[bytes], int]:
    """The process, and where its part of the log begins."""
    command = [sys.executable, "-P", "-m", "fedlab", "federation", "up", "--foreground", "."]
    with (site.folder / "flower.log").open("ab") as log:
        offset = log.tell()
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=site.folder,
            start_new_session=True,
        ), offset


def _wait_until_ready(site: Site, process: subprocess.Popen[bytes], offset: int) -> Iterator[str]:
    path, start = site.folder / "flower.log", time.monotonic()
    explained = site.role == SERVER
    while True:
        with path.open("rb") as log:
            log.seek(offset)
            text = log.read().decode(errors="replace")
        if (SERVER_READY if site.role == SERVER else NODE_READY) in text:
            return
        if reason := text.partition(NODE_CANNOT_JOIN)[2].partition("\n")[0]:
            raise RunError(f"The {site.label} cannot join. {reason}")
        waited, refused = time.monotonic() - start, NODE_REFUSED in text
        if process.poll() is not None or waited > _START_SECONDS:
            tail = "\n".join(text.strip().splitlines()[-8:])
            cause = "Another node is using its key. " * refused
            raise RunError(f"The {site.label} did not come up. {cause}The end of {path}:\n{tail}")
        if not explained and (refused or waited > _SILENT_SECONDS):
            explained = True
            yield (
                f"The server refuses the {site.label}, as it does for a minute after a crash."
                if refused
                else f"The {site.label} is still waiting for the server at {site.address}."
            )
        time.sleep(0.2)


def _stop(sites: list[Site]) -> None:
    """A machine that was started in the background leads a process group of its own."""
    running = {site: pid for site in sites if (pid := _pid_of(site))}
    # The second signal also ends Flower's helpers, which keep calling their parent for a while.
    for kind in (signal.SIGTERM, signal.SIGKILL):
        for site, pid in running.items():
            try:
                os.killpg(pid, kind)
            except (ProcessLookupError, PermissionError):
                with suppress(ProcessLookupError):
                    if _pid_of(site) == pid:
                        os.kill(pid, kind)
        end = time.monotonic() + _STOP_SECONDS
        while any(map(_pid_of, sites)) and time.monotonic() < end:
            time.sleep(0.1)
