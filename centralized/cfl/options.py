"""The monitor's arguments as `method.*` keys, on one machine and across sites."""

from typing import Annotated, Any, Literal

from pydantic import Field

from centralized.arguments import defaults_of
from centralized.cfl.monitor import CFLMonitor
from fedlab.config.schema import Count, Inside, NonNegative, OneOrMore, Positive, Section

Statistics = Annotated[
    tuple[Literal["T2", "R", "E", "M", "V"], ...], Field(min_length=1), OneOrMore
]
DEFAULTS = defaults_of(CFLMonitor)


class MonitorOptions(Section):
    statistics: Statistics = DEFAULTS.statistics
    window: Count = DEFAULTS.window
    alpha: Inside = DEFAULTS.alpha
    ignore_shifts: bool = DEFAULTS.ignore_shifts
    invariance: NonNegative = DEFAULTS.invariance
    ridge: Positive = DEFAULTS.ridge

    def monitor(self, model: Any, protocol: int = 2) -> CFLMonitor:
        own = {name: getattr(self, name) for name in MonitorOptions.model_fields}
        own["ignore_shifts"] &= protocol > 1
        return CFLMonitor(n_components=model.components, n_lags=model.lags, **own)
