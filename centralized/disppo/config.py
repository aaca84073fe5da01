"""The settings of a training."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from centralized.training.settings import GroupSettings
from fedlab.config.schema import Count, Inside, NonNegative, Positive, Section, Share, Whole

Target = Literal["sample", "average"]
Lambda = Annotated[NonNegative, Field(le=1)]


class Algorithm(Section):
    """The settings whose defaults do not depend on the size of the model."""

    quantiles: Count = 32
    kappa: NonNegative = 0.05  # in units of the reward; near 1, a 0/1 return gets expectiles
    target: Target = "sample"
    gamma: Share = 1
    lam: Lambda = 0.95
    clip: Inside = 0.2
    max_grad_norm: Positive = 1
    minibatches: Count = 1  # updates in an epoch


class _Fields(GroupSettings, Algorithm):
    critic: Literal["quantile", "scalar"] = "quantile"
    critic_learning_rate: Positive = 1e-5
    critic_warmup: Whole = 10  # of `steps`, for the critic alone
    epochs: Count = 1  # passes over a step's samples
    group_size: Count = 1  # samples of each prompt, which a critic does not need to compare
    sampling_batch_size: Count = 64

    @property
    def sequences(self) -> int:
        return self.prompts * self.group_size

    @model_validator(mode="after")
    def _each_minibatch_has_a_sample(self) -> Self:
        if self.minibatches > self.sequences:
            raise ValueError(
                f"A step's {self.sequences} samples cannot fill that many minibatches."
            )
        return self


class DisPPOConfig(_Fields):
    """With critic="scalar" it is plain PPO."""

    def __init__(self, **settings: Any) -> None:
        _Fields.of(settings)  # for its messages
        super().__init__(**settings)
