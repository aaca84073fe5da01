"""One client's payload as Flower records, laid out as Flower's own FedAvg expects them."""

from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from fedlab.core.payload import Broadcast, Ragged, Replies, Tensors
from fedlab.wire import spool


def pack(tensors: Tensors) -> ArrayRecord:
    return ArrayRecord(
        {name: Array(value.detach().contiguous().cpu().numpy()) for name, value in tensors.items()}
    )


def unpack(record: ArrayRecord, device: str) -> Tensors:
    return {name: torch.from_numpy(array.numpy()).to(device) for name, array in record.items()}


def array_bytes(content: RecordDict) -> int:
    """A state that a simulation carries along would stay on a real node, and is not counted."""
    records = content.array_records
    in_a_file = _manifest(content).counted_bytes if spool.FILE in content else 0
    return in_a_file + sum(records[k].count_bytes() for k in ("arrays", "ragged") if k in records)


def write_shared(tensors: Tensors, boxes: list[str] | None) -> dict[str, Any]:
    """Return the record that holds a broadcast's arrays, or else the manifest of their file."""
    if boxes is None or sum(value.nbytes for value in tensors.values()) <= spool.LARGE:
        return {"arrays": pack(tensors)}
    manifest = spool.offer({n: v.contiguous().numpy(force=True) for n, v in tensors.items()})
    boxes.append(manifest.box)
    return {spool.FILE: ConfigRecord({"json": manifest.model_dump_json()})}


def read_arrays(content: RecordDict) -> dict[str, Any]:
    """Return a reply's arrays, which may have been uploaded as a file."""
    if spool.FILE in content:
        return spool.received(_manifest(content))
    return {name: array.numpy() for name, array in content.array_records.get("arrays", {}).items()}


def _manifest(content: RecordDict) -> spool.Manifest:
    return spool.Manifest.model_validate_json(str(content.config_records[spool.FILE]["json"]))


def read_broadcast(content: RecordDict, device: str) -> Broadcast:
    return Broadcast(read_tensors(content, "arrays", device), _ragged(content, device))


def write_ragged(ragged: dict[str, Ragged]) -> ArrayRecord:
    """The rows of a stack of one."""
    return pack({name: value.rows for name, value in ragged.items()})


def write_reply(replies: Replies) -> RecordDict:
    """The reply of a stack of one."""
    content = RecordDict(
        {"metrics": MetricRecord({name: value.item() for name, value in replies.scalars.items()})}
    )
    if replies.arrays:
        content["arrays"] = pack({name: value[0] for name, value in replies.arrays.items()})
    if replies.ragged:
        content["ragged"] = write_ragged(replies.ragged)
    return content


def read_reply(client: int, content: RecordDict, device: str) -> Replies:
    metrics: Any = content.metric_records["metrics"]
    if lists := [name for name, value in metrics.items() if isinstance(value, list)]:
        raise ValueError(f"{lists[0]} is a list")
    return Replies(
        np.array([client]),
        {name: torch.from_numpy(v).to(device)[None] for name, v in read_arrays(content).items()},
        _ragged(content, device),
        {name: torch.from_numpy(np.array([value])) for name, value in metrics.items()},
    )


def read_tensors(content: RecordDict, key: str, device: str) -> Tensors:
    return unpack(content.array_records[key], device) if key in content else {}


def _ragged(content: RecordDict, device: str) -> dict[str, Ragged]:
    return {
        name: Ragged(rows, torch.tensor([len(rows)], device=device))
        for name, rows in read_tensors(content, "ragged", device).items()
    }
