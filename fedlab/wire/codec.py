"""One client's payload as Flower records, laid out as Flower's own FedAvg expects them."""

from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict

from fedlab.core.payload import Broadcast, Ragged, Replies, Tensors


def pack(tensors: Tensors) -> ArrayRecord:
    return ArrayRecord(
        {name: Array(value.detach().contiguous().cpu().numpy()) for name, value in tensors.items()}
    )


def unpack(record: ArrayRecord, device: str) -> Tensors:
    return {name: torch.from_numpy(array.numpy()).to(device) for name, array in record.items()}


def array_bytes(content: RecordDict) -> int:
    """A state that a simulation carries along would stay on a real node, and is not counted."""
    records = content.array_records
    return sum(records[key].count_bytes() for key in ("arrays", "ragged") if key in records)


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
        {name: value[None] for name, value in read_tensors(content, "arrays", device).items()},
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
