"""Every message to a node passes here, in place of the app that its run has sent.

That app is never imported. The node answers with the installed fedlab, gives it a run's own files
only once the owner has approved them, and logs each reply before it leaves.
"""

import json
import tempfile
from contextlib import closing
from copy import copy
from pathlib import Path
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict

from fedlab.core.disclosure import Refusal
from fedlab.deploy.guard import audit
from fedlab.deploy.guard.approvals import SHORT, Approvals
from fedlab.deploy.guard.bundles import Bundle
from fedlab.deploy.transfers import GateClient
from fedlab.nodes.apps import node_app
from fedlab.nodes.handlers import own_log
from fedlab.nodes.redaction import told_error
from fedlab.nodes.sites import Site
from fedlab.wire import private, spool
from fedlab.wire.folding import fold, unfold
from fedlab.wire.roster import WAITING
from fedlab.wire.spool import FILE, Manifest


def answer(site: Site, archive: bytes, message: Message, context: Context) -> Message:
    about: dict[str, Any] = {
        "run": str(context.run_config.get("run-name") or f"flower-{context.run_id}")[:64],
        "flower": str(context.run_id),  # the number that the operator sees
        "round": message.metadata.group_id[:20],
        "asked": message.metadata.message_type.removeprefix("query.")[:20],
    }
    try:
        site.scratch.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=site.scratch) as scratch:
            message.content = content = unfold(message.content)
            header: Any = content.get("config", {})
            about["asked"] = str(header.get("step", about["asked"]))[:20]
            _unpack_if_approved(site, archive, Path(scratch), about)
            _fetch(site, content, Path(scratch, "download"))
            reply = node_app(Path(scratch), [])(message, _placed(context, header))
            if about["asked"] == "mask" and reply.has_content():
                layout = json.loads(header["question"])["layout"]
                about["masked"] = {name: shape for name, (shape, *_) in layout.items()}
            audit.record_reply(site.folder, about, reply)
            if reply.has_content():
                _upload(site, reply.content, header.get("upload"), Path(scratch, "upload"))
                reply.content = fold(reply.content)
            return reply
    except Exception as error:
        own_log.error("%s", error, exc_info=None if isinstance(error, Refusal) else error)
        reason = f"{site.name}: " * (about["asked"] == "describe") + told_error(error)
    reply = Message(Error(private.CLIENT_RAISED, reason), reply_to=message)
    try:
        audit.record_reply(site.folder, about, reply)
    except OSError as error:  # of a reply that cannot be logged, only this cause leaves
        return Message(Error(private.CLIENT_RAISED, told_error(error)), reply_to=message)
    return reply


def _unpack_if_approved(site: Site, archive: bytes, folder: Path, about: dict[str, Any]) -> None:
    bundle, approvals = Bundle.opened(archive, folder, site.folder), Approvals(site.folder)
    if about["asked"] == "describe":
        about["settings"] = bundle.settings
    if not (content := bundle.content).uses:
        return
    about["digest"] = digest = content.digest
    if not approvals.is_approved(digest):
        approvals.ask(content)
        raise Refusal(f"{WAITING} {digest[:SHORT]}, where {'; '.join(content.uses)}")
    content.write(folder)


def _placed(context: Context, header: Any) -> Context:
    """The server numbers the sites of each run, so they can come and go."""
    placed = copy(context)
    if "place" in header:
        place = dict(zip(("partition-id", "num-partitions"), header["place"]))
        placed.node_config = context.node_config | place
    return placed


def _fetch(site: Site, content: RecordDict, path: Path) -> None:
    if FILE in content:
        manifest = Manifest.model_validate_json(str(content.pop(FILE)["json"]))
        with closing(GateClient(site)) as gate:
            gate.fetch(manifest, path)
        arrays = spool.mapped(path, manifest.names).items()
        content["arrays"] = ArrayRecord({name: Array(array) for name, array in arrays})


def _upload(site: Site, content: RecordDict, box: str | None, path: Path) -> None:
    record = content.array_records.get("arrays")
    if box and record and record.count_bytes() > spool.LARGE:
        with path.open("wb") as file:
            file.writelines(array.data for array in record.values())
        manifest = spool.described(path, box, list(record))
        with closing(GateClient(site)) as gate:
            gate.upload(manifest, path)
        del content["arrays"]
        content[FILE] = ConfigRecord({"json": manifest.model_dump_json()})
