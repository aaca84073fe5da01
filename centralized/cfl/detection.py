"""How well alarms find a fault whose start is known."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from centralized.arguments import require
from fedlab.config.schema import Count, Whole
from fedlab.support.errors import InputError


class DetectionReport(NamedTuple):
    detection_rate: float  # the share of rows from the onset on that raise an alarm
    false_alarm_rate: float  # that of the rows before it
    delay: int | None  # rows from the onset to the first of several alarms in a row


def detection_report(
    alarms: ArrayLike, onset: int, *, warm_up: int = 0, in_a_row: int = 3
) -> DetectionReport:
    """`alarms` are Booleans, or `predict`'s -1 and +1. `onset` is the first faulty row, from 0.
    The first `warm_up` rows could not raise an alarm, and do not count as quiet ones.
    """
    require(Whole, onset=onset, warm_up=warm_up)
    require(Count, in_a_row=in_a_row)
    raised = np.asarray(alarms)
    if raised.ndim != 1 or (raised.dtype != bool and not np.isin(raised, (-1, 1)).all()):
        raise InputError("alarms should be a row of Booleans, or of -1 (alarm) and +1 (normal).")
    if not warm_up < onset < len(raised):
        raise InputError(
            f"onset={onset} should leave rows on both sides, of {len(raised)}: a detection rate "
            "means nothing without its false alarms."
        )
    raised = raised if raised.dtype == bool else raised == -1
    so_far = np.cumsum([0, *raised[onset:]])
    starts = np.flatnonzero(so_far[in_a_row:] - so_far[:-in_a_row] == in_a_row)
    delay = int(starts[0]) if len(starts) else None
    return DetectionReport(float(raised[onset:].mean()), float(raised[warm_up:onset].mean()), delay)
