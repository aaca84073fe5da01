"""Submits a run to a SuperLink, follows it, and brings back its folder."""

import base64
import logging
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO

import httpx

from fedlab.composing.federated import compose
from fedlab.config.code import file_places
from fedlab.config.files import read_config
from fedlab.config.schema import Config
from fedlab.deploy import relay
from fedlab.deploy.connection import connect, explain, operator_of
from fedlab.deploy.transfers import GateClient
from fedlab.jobs.job import Job, Summary
from fedlab.jobs.launcher import resume_command
from fedlab.nodes.app_folder import app_files, bundle_of
from fedlab.runs.folder import RunFolder
from fedlab.runs.history import History, count_rows
from fedlab.runs.result import read_result
from fedlab.support import stored_json
from fedlab.support.errors import InputError, RunError, describe
from fedlab.wire import private
from fedlab.wire.spool import Manifest

log = logging.getLogger(__name__)
_DEPLOYMENT = "deployment.json"
_CHECK_SECONDS = 5.0


class Submission(Job):
    """The run itself is a federated job on the server. Its progress comes back in its log."""

    def prepare(self, folder: RunFolder | None) -> None:
        self._is_new, self._name, earlier = folder is None, uuid.uuid4().hex, None
        if folder and (folder.read_summary() or (folder.path / _DEPLOYMENT).exists()):
            self._name, earlier = _recall(folder)
        self._rounds = count_rows(folder.path) if folder else 0
        self._from_the_server: Summary | None = None
        # Each submission is another app to Flower, which never repairs one that it half installed.
        about = {"run-name": self._name, "submission": uuid.uuid4().hex}
        about["submitted"] = "with rounds" if self._rounds else "new"
        about["results"] = "by the gate" if self.config.deploy.federation else "in the log"
        self._bundle = bundle_of(app_files(self.config, about))
        self._control = self.resources.enter_context(connect(self.config.deploy))
        self._stop(earlier)

    def summary(self, status: str, error: str | None = None) -> Summary:
        own = {"method": self.config.method.name, "status": status, "error": error}
        return self._from_the_server or own | {"rounds": self._rounds}

    def run(self, folder: RunFolder, begin: Callable[[Sequence[str]], None]) -> Summary:
        run = None
        _remember(folder, self._name, None)
        with tempfile.NamedTemporaryFile(dir=folder.path, prefix=".results") as archive:
            try:
                _remember(folder, self._name, run := self._control.start_run(self._bundle))
                log.info("Submitted as Flower's run %d. Its results go into %s", run, folder.path)
                end = self._follow(_records(self._control, run), archive, folder, begin)
                if end["end"] and (federation := self.config.deploy.federation):
                    with closing(GateClient(operator_of(federation))) as gate:
                        gate.fetch(manifest := Manifest(**end["end"]), Path(archive.name))
                        gate.discard(manifest)
            except KeyboardInterrupt:
                self._stop(run)
                raise
            except httpx.HTTPError as error:
                raise RunError(f"Lost the SuperLink: {explain(error)}") from error
            if "refused" in end:
                raise InputError(end["refused"])
            relay.unpack(archive, end["end"]["digest"], folder.path)
        _adopt_resolved_config(self.config, folder)
        if (folder.path / "server.log").exists():
            self._from_the_server = folder.read_summary()
        if "error" in end:
            raise RunError(end["error"])
        with History(folder.path, read_result(folder).history):  # with the last round's scores
            return folder.read_summary()

    def late_notes(self, summary: Summary) -> list[str]:
        return []  # they came through the server's log

    def failed(self, folder: RunFolder, error: Exception, cause: str) -> Exception:
        if not isinstance(error, InputError):
            kept = "" if self._from_the_server else " Finished rounds are kept on the server."
            return RunError(f"{cause}{kept} Go on with: {resume_command(folder)}")
        if self._is_new:  # nothing ran, so the folder is free again
            self.resources.callback(_remove, folder.path)
        return InputError(cause)

    def _follow(
        self,
        records: Iterator[relay.Record],
        archive: IO[bytes],
        folder: RunFolder,
        begin: Callable[[Sequence[str]], None],
    ) -> relay.Record:
        """Keep metrics.jsonl and TensorBoard's events up to date, and return the last record."""
        with ExitStack() as stack:
            while "end" not in (record := next(records)):
                if "text" in record:
                    log.log(record["level"], "%s", record["text"])
                elif "done" in record:
                    self._rounds = len(record["done"])
                    begin(())
                    history = stack.enter_context(History(folder.path, record["done"]))
                    show = stack.enter_context(
                        self.display.progress(history.rows, self.config.rounds)
                    )
                elif "row" in record:
                    history.append(record["row"])
                    self._rounds += 1
                    show(record["row"])
                else:
                    archive.write(base64.b64decode(record["piece"]))
        return record

    def _stop(self, run: int | None) -> None:
        with suppress(httpx.HTTPError):  # it has ended, or this SuperLink never knew it
            if run is not None:
                self._control.stop_run(run)


def _remember(folder: RunFolder, name: str, run: int | None) -> None:
    stored_json.write(folder.path / _DEPLOYMENT, {"name": name, "flower_run": run})


def _recall(folder: RunFolder) -> tuple[str, int | None]:
    return stored_json.read(folder.path / _DEPLOYMENT, lambda name, flower_run: (name, flower_run))


def _remove(folder: Path) -> None:
    for file in (_DEPLOYMENT, "config.yaml", "run.log", "summary.json", ".lock"):
        (folder / file).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _records(control: private.Control, run: int) -> Iterator[relay.Record]:
    """A stream has no timeout, so a thread reads it while this one checks on the SuperLink."""
    arrived: SimpleQueue[relay.Record | Exception | None] = SimpleQueue()

    def read() -> None:
        try:
            for record in relay.records_in(control.log_of(run)):
                arrived.put(record)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=_CHECK_SECONDS)
        except Empty:
            control.ending_of(run)
            continue
        if isinstance(item, httpx.HTTPError):
            raise item
        if isinstance(item, Exception):
            raise RunError(f"Cannot read the server's log: {describe(item)}.") from item
        if item is None:
            raise RunError(f"The run ended on the server: {control.ending_of(run)}.")
        yield item


def _adopt_resolved_config(config: Config, folder: RunFolder) -> None:
    """The server has learnt what `auto` stands for. Paths stay those of this machine."""
    if (path := folder.path / "server-config.yaml").exists():
        own = config.as_dict()
        resolved = read_config(path) | {name: own[name] for name in ("model", "method", "deploy")}
        for (holder, index), (ours, place) in zip(file_places(resolved), file_places(own)):
            holder[index] = ours[place]
        if "schema" in resolved["data"]:
            resolved["data"]["schema"] = own["data"]["schema"]
        folder.write_config(compose([], resolved))
        path.unlink()
