"""The keys that name a pretrained model and its adapter."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fedlab.config.schema import Count, OneOrMore, Positive, Widths
from fedlab.models.build import ModelChoice

_FULL_RATE = 5e-5


class AdapterKeys(ModelChoice):
    is_external, libraries = True, ("transformers",)

    source: str
    lora: Widths | None = [8]  # noqa: RUF012
    scale: Positive = 2.0  # LoRA's alpha over its rank
    targets: Annotated[list[str], OneOrMore] = []  # noqa: RUF012

    @property
    def label(self) -> str:
        return Path(self.source).name

    @classmethod
    def usual_rate(cls, keys: dict[str, Any], rate: float) -> float:
        return _FULL_RATE if keys.get("lora", True) is None else rate


class PretrainedKeys(AdapterKeys):
    length: Count | None = None  # the most tokens of a sample
    new_tokens: Count = 128  # the most of a generated answer
    pass_tokens: Count | None = None  # the most in one forward and backward pass
    precision: Literal["auto", "bfloat16", "full"] = "auto"
    template: Literal["chat", "plain"] = "chat"
    pad_token: str | None = None
