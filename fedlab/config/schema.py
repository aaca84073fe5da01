"""The types and ranges of the keys that every federated run has.

Their defaults are in experiments/conf. A choice, such as `data=mnist`, declares its own keys in the
class that its file there names.
"""

from typing import Annotated, Any, ClassVar, Literal, Self

import webencodings
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from fedlab.config.catalog import PIECES


def _no_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, int | float | str) else value


def _weights_or_word(value: Any) -> Any:
    is_list = isinstance(value, list) and all(type(v) in (int, float) and v >= 0 for v in value)
    if value not in (None, "balanced") and not (is_list and any(value)):
        raise ValueError("should be balanced, or a weight for each class such as [1,5]")
    return value


def _norm_name(value: Any) -> Any:
    spellings = {"inf": "linf", "linf": "linf", "2": "l2", "l2": "l2"}
    return spellings.get(str(value).lower(), value)


def _known_encoding(name: str | None) -> str | None:
    """One name for all files, or a name for each, as in [a.csv:windows-1251,b.csv:shift_jis]."""
    entries = [] if name is None else name.strip("[]").split(",")
    if not all(webencodings.lookup(entry.rpartition(":")[2]) for entry in entries):
        raise ValueError("should be an encoding's name, such as windows-1252 or shift_jis")
    return name


NoBoolean = BeforeValidator(_no_booleans)
Count = Annotated[int, Field(ge=1, lt=2**63), NoBoolean]
Whole = Annotated[int, Field(ge=0, lt=2**63), NoBoolean]
Seed = Annotated[int, Field(ge=0, lt=2**63), NoBoolean]
Positive = Annotated[float, Field(gt=0), NoBoolean]
NonNegative = Annotated[float, Field(ge=0), NoBoolean]
Share = Annotated[float, Field(gt=0, le=1), NoBoolean]
BelowOne = Annotated[float, Field(ge=0, lt=1), NoBoolean]
Inside = Annotated[float, Field(gt=0, lt=1), NoBoolean]
OneOrMore = BeforeValidator(_as_list)
Widths = Annotated[list[Count], OneOrMore]
Decimal = Literal["auto", "point", "comma"]
Encoding = Annotated[str | None, AfterValidator(_known_encoding)]
# The rules by which a run reads, splits and trains. A stored run keeps those that it began with,
# 1 being those of release 0.1.0. No key sets it, so a new run has the latest.
RunProtocol = Literal[1, 2]
Device = Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")]
Norm = Annotated[Literal["linf", "l2"], BeforeValidator(_norm_name)]
CHECKPOINT_SECONDS = 1.0  # between checkpoints, under checkpoint.every=auto


class Section(BaseModel):
    """A group of keys that admits no others."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", serialize_as_any=True)


class Choice(Section):
    """A section that is picked by name, as in `data=mnist`."""

    name: str
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions a run with this choice records


class DataChoice(Choice):
    is_public: ClassVar[bool] = False  # whether fedlab bundles, generates or downloads it
    is_own_files: ClassVar[bool] = False  # if so, and `path` is unset, each node names its files
    needs_path: ClassVar[bool] = True  # False if its own files can do without, in a simulation


class Partition(Choice):
    seed: Seed | None


class Train(Section):
    optimizer: str  # "sgd", "adam", or a torch optimizer as in "RMSprop(alpha=0.9)"
    lr: NonNegative
    schedule: Literal["constant", "cosine", "linear", "exponential"]
    horizon: Count | None
    final: Annotated[float, Field(ge=0, le=1), NoBoolean]
    warmup: Whole
    epochs: Count
    batch_size: Count | None
    momentum: BelowOne
    client_momentum: BelowOne
    weight_decay: NonNegative
    shuffle: bool
    head_ratio: Positive
    alternating: bool
    steps: Count | None
    clip: Positive | None
    class_weights: Annotated[
        Literal["balanced"] | list[NonNegative] | None, BeforeValidator(_weights_or_word)
    ]
    loss: str | None
    update: str | None

    @property
    def has_two_time_scales(self) -> bool:
        return self.head_ratio != 1 or self.alternating

    @model_validator(mode="after")
    def _momentum_needs_sgd(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("train.momentum applies to train.optimizer=sgd only")
        return self

    @model_validator(mode="after")
    def _one_key_decides(self) -> Self:
        if self.steps and self.epochs > 1:
            raise ValueError("train.steps replaces train.epochs, so give only one of them")
        if self.class_weights and (self.loss or self.update):
            raise ValueError("train.class_weights is for fedlab's loss. Weigh them in your own")
        if self.update and (self.clip or self.has_two_time_scales):
            raise ValueError(
                "your own training loop takes its own steps, so train.clip, train.head_ratio and "
                "train.alternating cannot apply"
            )
        return self

    @model_validator(mode="after")
    def _the_schedule_has_room(self) -> Self:
        if self.schedule == "exponential" and not self.final:
            raise ValueError("train.schedule=exponential needs train.final above 0")
        if self.schedule != "constant" and self.horizon and self.warmup + 1 >= self.horizon:
            raise ValueError("train.horizon, by default rounds, should exceed train.warmup + 1")
        return self


class Faults(Section):
    dropout: BelowOne
    clients: Whole
    kind: Literal[
        "flip", "noise", "alie", "ipm", "adaptive_alie", "adaptive_ipm", "labels", "backdoor"
    ]
    scale: NonNegative
    z: Annotated[float, NoBoolean]
    epsilon: Annotated[float, NoBoolean]
    target: Whole
    poisoned: Share
    boost: Positive | None

    @property
    def is_attack(self) -> bool:
        """Whether the faulty clients are attackers, who exist in a simulation only."""
        return self.kind not in ("flip", "noise")

    @property
    def poisons(self) -> bool:
        return self.kind in ("labels", "backdoor")


class Attack(Section):
    kind: Literal["pgd", "fgsm"]
    eps: NonNegative | Literal["auto"] | None
    norm: Norm
    steps: Count
    step_size: Positive | None
    warmup: Whole
    clip: tuple[float, float] | Literal["auto"] | None

    @model_validator(mode="after")
    def _clip_is_a_range(self) -> Self:
        if isinstance(self.clip, tuple) and self.clip[0] >= self.clip[1]:
            raise ValueError(f"attack.clip={list(self.clip)} should be [lo,hi] with lo below hi")
        return self


class EvalAttack(Section):
    eps: NonNegative | None
    norm: Norm | None
    steps: Count
    restarts: Count


class Eval(Section):
    every: Whole
    attack: EvalAttack | None
    metrics: list[str]
    unseen_clients: BelowOne
    check_warm_start: bool


class Stop(Section):
    metric: str | None
    patience: Count | None

    @property
    def watched(self) -> str | None:
        """The score by which the best round is chosen, if one is."""
        return self.metric or ("val_loss" if self.patience else None)

    @model_validator(mode="after")
    def _watches_validation(self) -> Self:
        if self.metric and not self.metric.startswith("val_"):
            raise ValueError(
                f"stop.metric={self.metric} is no validation score. Use val_{self.metric}"
            )
        return self


class Augment(Section):
    crop: Whole
    flip: bool
    mean: Annotated[list[float], OneOrMore]
    std: Annotated[list[Positive], OneOrMore]

    @property
    def normalises(self) -> bool:
        return bool(self.mean or self.std)


class Round(Section):
    deadline: Positive | None
    quorum: Count | None
    invite: Annotated[float, Field(ge=1), NoBoolean]


class Report(Section):
    samples: bool
    alone: bool


class Checkpoint(Section):
    every: Whole | Literal["auto"]


class States(Section):
    memory_mb: NonNegative


class Ray(Section):
    address: str | None


class Deploy(Section):
    federation: str | None
    connection: str | None
    wait: Positive


class Config(Section):
    """A whole run. Its choices are narrowed to the chosen schemas before it is checked."""

    method: Choice
    data: DataChoice
    partition: Partition
    model: Choice
    aggregator: Choice
    privacy: Choice
    compression: Choice
    clock: Choice
    faults: Faults
    clients: Count | None
    fraction: Share
    rounds: Count
    seed: Seed
    train: Train
    attack: Attack
    augment: Augment
    eval: Eval
    stop: Stop
    round: Round
    report: Report
    checkpoint: Checkpoint
    states: States
    engine: Literal["local", "messages", "ray", "deploy"]
    ray: Ray
    deploy: Deploy
    workers: Count | None
    device: Device
    dtype: Literal["float32", "float64"]
    out: str | None
    protocol: RunProtocol

    @property
    def partition_seed(self) -> int:
        return self.seed if self.partition.seed is None else self.partition.seed

    @property
    def data_is_on_nodes(self) -> bool:
        """The user's own data, and no path to it: each node names its own."""
        is_unnamed = self.data.is_own_files and getattr(self.data, "path", None) is None
        return is_unnamed and (self.data.needs_path or self.engine == "deploy")

    @property
    def data_is_public(self) -> bool:
        """Whether the data is bundled, generated or downloaded by fedlab itself.

        A path may name anyone's files, even under data=mnist, and data=flower a private set.
        """
        return self.data.is_public and getattr(self.data, "path", None) is None

    @property
    def pieces(self) -> list[str]:
        """Those that change the updates or their mean, as keys."""
        chosen = {g: getattr(self, g).name for g in PIECES}
        unchanged = ("mean", "none", "records", "secure")
        keys = [f"{group}={name}" for group, name in chosen.items() if name not in unchanged]
        beta = self.train.client_momentum
        return keys + [f"train.client_momentum={beta:g}"] * bool(beta)

    @property
    def protects_records(self) -> bool:
        return self.privacy.name == "records"

    @property
    def has_secret_noise(self) -> bool:
        """Whether the run's epsilon is a guarantee, and no mere simulation of one."""
        keys = self.privacy.as_dict()
        return self.privacy.name != "none" and not keys["seeded"] and keys["noise"] != 0

    @property
    def has_noisy_scores(self) -> bool:
        return self.protects_records and getattr(self.privacy, "noise_of_scores")(self) > 0  # noqa: B009

    @property
    def sums_securely(self) -> bool:
        return self.aggregator.name == "secure"

    @property
    def has_personal_baselines(self) -> bool:
        """Whether a client may tell of a trivial predictor fitted to its own training samples."""
        return not (self.protects_records or self.sums_securely)

    @property
    def real_deadline(self) -> float | None:
        """Under a simulated clock, round.deadline is in its seconds."""
        return self.round.deadline if self.clock.name == "none" else None

    def evaluates_after(self, round: int) -> bool:
        return self._is_due(round, self.eval.every)

    def checkpoints_after(self, round: int, unsaved_seconds: float) -> bool:
        if self.checkpoint.every == "auto":  # a resume computes the same rounds again
            return round in (1, self.rounds) or unsaved_seconds >= CHECKPOINT_SECONDS
        return self._is_due(round, self.checkpoint.every)

    def _is_due(self, round: int, every: int) -> bool:
        return round == self.rounds or (every > 0 and round % every == 0)


def options_for(schema: type[Section], method: Choice) -> Any:
    """The part of the `method.*` keys that one half declares."""
    return schema(**{name: getattr(method, name) for name in schema.model_fields})
