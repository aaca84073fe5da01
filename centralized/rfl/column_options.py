"""What both halves of RFL on tables must agree on."""

from typing import Annotated, Literal

from pydantic import Field

from fedlab.config.schema import Count, Section

RATE_STEPS = 255  # a rate travels as one byte


class ColumnOptions(Section):
    form: Literal["auto", "columns", "features"] = "auto"
    length: Annotated[Count, Field(le=8)] = 2  # the most conditions in a rule
    candidates: Annotated[Count, Field(le=20_000)] = 2048
    kept: Count = 16  # for each class
    min_rows: Count = 5  # a real node's own minimum applies if it is higher
