"""Whether a recipe's report may show samples. A report is sent to colleagues."""

from typing import Any

from fedlab.config.schema import Section


class ReportKeys(Section):
    samples: bool = False


def may_show_samples(config: Any) -> bool:
    """Return whether the data is fedlab's own, or the user has asked to see their samples."""
    return not config.data.path or config.report.samples
