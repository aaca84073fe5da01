"""Machines for real processes: each a network namespace of its own, where one can be made."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

_MARK = "FEDLAB_TEST_MACHINE"
_AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]


@cache
def can_isolate():
    probe = ["unshare", *_AS_ROOT, "--net", "--mount", "nsenter", "ip", "link", "show"]
    try:
        return subprocess.run(probe, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def wait_for(condition, seconds=180):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, f"still waiting after {seconds} seconds"
        time.sleep(0.1)
    return found


class Machine:
    """It has loopback and no route, until `plug_into` gives it an address.

    With `disk`, that folder takes the place of its parent, so its neighbours cannot be seen.
    """

    def __init__(self, folder, switch=None, disk=False):
        self.folder = self._seen_as = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._name, self._holder, self._started = uuid.uuid4().hex[:8], None, []
        self._enter = []
        if can_isolate():
            first = [*switch._enter, "unshare"] if switch else ["unshare", *_AS_ROOT]
            wait = ["sh", "-c", "ip link set lo up; echo; read line"]
            self._holder = subprocess.Popen(
                [*first, "--net", "--mount", *wait], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            self._holder.stdout.readline()
            user = ["--user", "--preserve-credentials"] if _AS_ROOT else []
            self._enter = ["nsenter", f"--target={self._holder.pid}", *user, "--net", "--mount"]
        if disk:
            self.check("mount", "--bind", self.folder, self.folder.parent)
            self._seen_as = self.folder.parent

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut_power()
        if self._holder:
            self._holder.communicate()

    def start(self, *command, **environment):
        """Output goes to the file in `.log`."""
        log = self.folder / f"output-{len(self._started)}.txt"
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "FLWR_HOME": str(self._seen_as / "flower-home"),
            "PYTHONUNBUFFERED": "1",
            _MARK: self._name,
        } | environment
        inside = ["sh", "-c", 'cd "$0" && exec "$@"', self._seen_as, *command]
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*self._enter, *map(str, inside)],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                # A test run in a shell's background would pass on that Ctrl-C is ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        process.log = log
        self._started.append(process)
        return process

    def run(self, *command, **environment):
        process = self.start(*command, **environment)
        return process.wait(600), process.log.read_text()

    def check(self, *command, **environment):
        status, output = self.run(*command, **environment)
        assert status == 0, output
        return output

    def plug_into(self, switch, address, delay=0, loss=0):
        """With a `delay` in seconds, each frame takes that long, and a share `loss` is lost."""
        self._switch, own = switch, self._holder.pid
        switch.run("ip", "link", "add", "lan", "up", "type", "bridge")
        if delay:
            script, ends = Path(__file__).with_name("lossy_link.py"), (f"v{self._name}", "eth0")
            self.link = switch.start(sys.executable, script, *ends, delay, loss)
            wait_for(lambda: "ready" in self.link.log.read_text())
            switch.check("ip", "link", "set", "eth0", "netns", own)
        else:
            peer = ("peer", "name", "eth0", "netns", own)
            switch.check("ip", "link", "add", f"v{self._name}", "type", "veth", *peer)
        self.check("sh", "-c", f"ip address add {address}/24 dev eth0 && ip link set eth0 up")
        self.set_cable(True)

    def set_cable(self, connected):
        """Without it packets vanish, and neither end sees a link go down."""
        bridge = ("master", "lan") if connected else ("nomaster",)
        self._switch.check("ip", "link", "set", f"v{self._name}", "up", *bridge)

    def processes(self):
        """The command lines, by process id, of all that was started here and still lives."""
        found, own = {}, self._holder and Path(f"/proc/{self._holder.pid}")
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if own:
                    ours = (entry / "ns/net").readlink() == (own / "ns/net").readlink()
                else:
                    ours = f"{_MARK}={self._name}".encode() in (entry / "environ").read_bytes()
                if ours and entry != own:
                    found[int(entry.name)] = (entry / "cmdline").read_text().replace("\0", " ")
        return found

    def cut_power(self):
        while alive := self.processes():
            for pid in alive:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)
        for process in self._started:
            process.wait()

    def attempts_to_leave(self):
        """How often the kernel found no route for a packet or a connection."""
        network = Path(f"/proc/{self._holder.pid}/net")
        names, values = (row.split() for row in (network / "snmp").read_text().splitlines()[:2])
        counts = dict(zip(names, values))
        with suppress(FileNotFoundError):
            counts |= dict(map(str.split, (network / "snmp6").read_text().splitlines()))
        return int(counts["OutNoRoutes"]) + int(counts.get("Ip6OutNoRoutes", 0))
