"""The way of the measures' rows: from a cohort's samples, out of a node, and into scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedlab.core.payload import Ragged, Replies, Tensors, on_device
from fedlab.core.screening import Refused
from fedlab.scoring.measure import Measure, Rows, Seen
from fedlab.stacking.model import Model, Outputs
from fedlab.training.cohort import Batch, Cohort

# From logits [..., numbers] and stored targets to those of `Seen`, and which of them count.
Arrange = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
LABEL_SHARES, PERSONAL, WITHHELD = "label_shares", "personal", "withheld"


def measured(
    measures: Sequence[Measure], arrange: Arrange, cohort: Cohort, model: Model, split: str
) -> dict[str, Ragged]:
    taken = [[list[object]() for _ in cohort.clients] for _ in measures]
    for batch in cohort.batches(split) if measures else ():
        outputs = batch.view_of(model).outputs(batch.x)
        for client, count in enumerate(batch.counts.tolist()):
            if count:
                seen = seen_by(client, count, outputs, batch, arrange)
                for measure, own in zip(measures, taken):
                    own[client].append(measure.take(seen))
    device = cohort.data.splits[split].x.device
    return {
        measure.key(split): _ragged(
            [measure.rows(own) if own else np.empty((0, measure.columns)) for own in parts], device
        )
        for measure, parts in zip(measures, taken)
    }


def seen_by(client: int, count: int, outputs: Outputs, batch: Batch, arrange: Arrange) -> Seen:
    one = slice(client, client + 1)
    x, y, shares = (each[one, :count] for each in (batch.x, batch.y, batch.shares))
    assert outputs.returned is not None
    own = Outputs(outputs.logits[one, :count], None, outputs.returned[one, :count], outputs.whole)
    alone = replace(batch, x=x, y=y, shares=shares, counts=batch.counts[one], rng=batch.rng[one])
    logits, targets, counted = arrange(own.logits, y)
    return Seen(logits[0], targets[0], counted[0], own, alone)


def _ragged(parts: list[Rows], device: torch.device) -> Ragged:
    counts = np.array(list(map(len, parts)))
    return Ragged(on_device(np.concatenate(parts), device), on_device(counts, device))


def told_rows(
    measures: Iterable[Measure], ragged: dict[str, Ragged], splits: Iterable[str], min_rows: int
) -> tuple[dict[str, Ragged], Tensors]:
    """Return one client's rows as they may leave its node, and a mark for each that lacks some."""
    ragged, marks = dict(ragged), Tensors()
    for split, measure in ((split, each) for split in splits for each in measures):
        own = ragged.get(key := measure.key(split))
        if own is None or not len(own.rows) or min_rows == 1:
            continue
        rows = own.rows.numpy(force=True)
        rows, is_whole = (
            (rows[:0], False) if measure.stays_on_nodes else measure.told(rows, min_rows)
        )
        ragged[key] = _ragged([rows], own.rows.device)
        if not is_whole:
            marks[f"{WITHHELD}/{key}"] = torch.ones(1)
    return ragged, marks


def require_possible_rows(measures: Iterable[Measure], replies: Replies, outputs: int) -> None:
    for measure in measures:
        for key in replies.ragged.keys() & {measure.key("test"), measure.key("val")}:
            rows = replies.ragged[key].rows
            if rows.shape[1:] != (measure.columns,) or rows.dtype != torch.float64:
                raise Refused(f"{key} has the wrong shape or type")
            keys = rows[:, 0]
            if measure.is_keyed and ((keys < 0) | (keys >= outputs) | (keys.frac() != 0)).any():
                raise Refused(f"{key} is out of range")
    if (shares := replies.arrays.get(LABEL_SHARES)) is not None and shares.shape[1:] != (outputs,):
        raise Refused(f"{LABEL_SHARES} has the wrong shape")
