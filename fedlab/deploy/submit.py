"""Submits a run to a SuperLink, follows it, and brings back its folder."""

import base64
import logging
import shlex
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO

import httpx

from fedlab import stored_json
from fedlab.config.compose import compose
from fedlab.config.files import read_config
from fedlab.config.schema import Config
from fedlab.deploy import relay
from fedlab.deploy.connection import connect, explain
from fedlab.display import Display, logging_to
from fedlab.errors import InputError, RunError, describe
from fedlab.flower import private
from fedlab.flower.app_folder import app_files, bundle_of
from fedlab.runs.folder import RunFolder, new_folder
from fedlab.runs.history import History
from fedlab.runs.result import Result, read_result

log = logging.getLogger(__name__)
_DEPLOYMENT = "deployment.json"
_CHECK_SECONDS = 5.0


def start(config: Config, display: Display) -> Result:
    name = uuid.uuid4().hex
    bundle = _bundle(config, name, "new")
    if config.out is not None:
        RunFolder(Path(config.out).expanduser()).require_unused()
    with (
        connect(config.deploy) as control,
        new_folder(config.out, f"{config.method.name}-{config.data.name}") as folder,
    ):
        _remember(folder, name, None)
        folder.write_config(config)
        try:
            return _submit(control, bundle, name, config, folder, display)
        except InputError:  # nothing ran, so the folder is free again
            for file in (_DEPLOYMENT, "config.yaml", "run.log", "summary.json", ".lock"):
                (folder.path / file).unlink(missing_ok=True)
            with suppress(OSError):
                folder.path.rmdir()
            raise


def go_on(config: Config, folder: RunFolder, display: Display) -> Result:
    if folder.is_complete(config.rounds):
        log.info("The run is complete. To extend it, add rounds=N.")
        return read_result(folder)
    name, earlier = _recall(folder)
    rows = folder.path / "metrics.jsonl"
    bundle = _bundle(
        config, name, "with rounds" if rows.exists() and rows.stat().st_size else "new"
    )
    with connect(config.deploy) as control:
        with suppress(httpx.HTTPError):  # it has ended, or this SuperLink never knew it
            if earlier is not None:
                control.stop_run(earlier)
        return _submit(control, bundle, name, config, folder, display)


def _bundle(config: Config, name: str, submitted: str) -> bytes:
    return bundle_of(app_files(config, {"run-name": name, "submitted": submitted}))


def _submit(
    control: private.Control,
    bundle: bytes,
    name: str,
    config: Config,
    folder: RunFolder,
    display: Display,
) -> Result:
    again = f"Go on with: fedlab resume {shlex.quote(str(folder.path))}"
    run = None
    with logging_to(folder.path / "run.log"), tempfile.TemporaryFile() as archive:
        try:
            _remember(folder, name, run := control.start_run(bundle))
            log.info("Submitted as Flower's run %d. Its results go into %s", run, folder.path)
            end = _follow(_records(control, run), archive, config, folder, display)
        except KeyboardInterrupt:
            with suppress(httpx.HTTPError):
                if run is not None:
                    control.stop_run(run)
            _set_status(folder, config, "interrupted", "Stopped by its submitter.")
            log.warning("Interrupted. %s", again)
            raise
        except (httpx.HTTPError, RunError) as error:
            lost = f"Lost the SuperLink: {explain(error)}"
            reason = str(error) if isinstance(error, RunError) else lost
            _set_status(folder, config, "failed", reason)
            raise RunError(f"{reason} Finished rounds are kept on the server. {again}") from error
        if "refused" in end:
            raise InputError(end["refused"])
        relay.unpack(archive, end["end"], folder.path)
    _adopt_resolved_config(config, folder)
    if "error" in end:
        if not (folder.path / "server.log").exists():
            _set_status(folder, config, "failed", end["error"])
        raise RunError(f"{end['error']} {again}")
    result = read_result(folder)
    with History(folder.path, result.history):  # for TensorBoard, with the last round's scores
        return result


def _follow(
    records: Iterator[relay.Record],
    archive: IO[bytes],
    config: Config,
    folder: RunFolder,
    display: Display,
) -> relay.Record:
    """Keeps metrics.jsonl and TensorBoard's events up to date, and returns the last record."""
    with ExitStack() as stack:
        while "end" not in (record := next(records)):
            if "text" in record:
                log.log(record["level"], "%s", record["text"])
            elif "done" in record:
                folder.write_config(config)
                history = stack.enter_context(History(folder.path, record["done"]))
                advance = stack.enter_context(display.progress(history.rows, config.rounds))
                _set_status(folder, config, "running")
            elif "row" in record:
                history.append(record["row"])
                advance(record["row"])
            else:
                archive.write(base64.b64decode(record["piece"]))
    return record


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
        ours = {name: config.as_dict()[name] for name in ("model", "method", "deploy")}
        folder.write_config(compose([], read_config(path) | ours))
        path.unlink()


def _set_status(folder: RunFolder, config: Config, status: str, error: str | None = None) -> None:
    rows = folder.path / "metrics.jsonl"
    rounds = len(rows.read_bytes().splitlines()) if rows.exists() else 0
    summary = {"method": config.method.name, "status": status, "error": error, "rounds": rounds}
    if status == "running" or folder.read_summary().get("status") != "completed":
        folder.write_summary(summary)


def _remember(folder: RunFolder, name: str, flower_run: int | None) -> None:
    stored_json.write(folder.path / _DEPLOYMENT, {"name": name, "flower_run": flower_run})


def _recall(folder: RunFolder) -> tuple[str, int | None]:
    return stored_json.read(folder.path / _DEPLOYMENT, lambda name, flower_run: (name, flower_run))
