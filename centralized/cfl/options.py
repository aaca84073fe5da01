"""The monitor's arguments as `method.*` keys, on one machine and across sites."""

from typing import Annotated, Any, Literal

from pydantic import Field

from centralized.cfl.monitor import CFLMonitor
from fedlab.config.schema import Inside, NonNegative, OneOrMore, Positive, Section

Statistics = Annotated[tuple[Literal["T2", "R", "E"], ...], Field(min_length=1), OneOrMore]


class MonitorOptions(Section):
    statistics: Statistics = ("T2", "R", "E")
    alpha: Inside = 0.01
    invariance: NonNegative = 10.0
    ridge: Positive = 1e-6

    def monitor(self, model: Any) -> CFLMonitor:
        own = {name: getattr(self, name) for name in MonitorOptions.model_fields}
        return CFLMonitor(n_components=model.components, n_lags=model.lags, **own)
