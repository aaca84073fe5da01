"""The type and range of every key. Defaults are in experiments/conf, except a model's own."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _no_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, int | float | str) else value


def _norm_name(value: Any) -> Any:
    spellings = {"inf": "linf", "linf": "linf", "2": "l2", "l2": "l2"}
    return spellings.get(str(value).lower(), value)


_Number = BeforeValidator(_no_booleans)
Count = Annotated[int, Field(ge=1), _Number]
Whole = Annotated[int, Field(ge=0), _Number]
Seed = Annotated[int, Field(ge=0, lt=2**63), _Number]
Positive = Annotated[float, Field(gt=0), _Number]
NonNegative = Annotated[float, Field(ge=0), _Number]
Share = Annotated[float, Field(gt=0, le=1), _Number]
BelowOne = Annotated[float, Field(ge=0, lt=1), _Number]
Inside = Annotated[float, Field(gt=0, lt=1), _Number]
OneOrMore = BeforeValidator(_as_list)
Widths = Annotated[list[Count], OneOrMore]
Decimal = Literal["auto", "point", "comma"]
Device = Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")]
Norm = Annotated[Literal["linf", "l2"], BeforeValidator(_norm_name)]


class Section(BaseModel):
    """A group of keys that admits no others."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", serialize_as_any=True)


class Choice(Section):
    """A section that is picked by name, as in `data=mnist`."""

    name: str
    # What a model predicts, or a data set can serve: "classes", "values", "text" or "series".
    kinds: ClassVar[tuple[str, ...]] = ("classes",)


class Data(Choice):
    kinds: ClassVar[tuple[str, ...]] = ("classes", "values")

    validation: BelowOne
    max_train: Count | None
    max_test: Count | None
    pool: Count


class DigitsData(Data):
    test: Inside


class ImageKeys(DigitsData):
    image_size: Count | None
    channels: Literal[1, 3] | None


class FileData(ImageKeys):
    kinds = ("classes", "values", "series")

    path: str | None = None
    task: Literal["auto", "classification", "regression"]
    label: str | None
    client: str | None
    ignore: list[str]
    categorical: list[str]
    decimal: Decimal
    sheet: str | None


class FlowerData(ImageKeys):
    dataset: str
    subset: str | None
    input: str | None
    label: str
    client: str | None


class PublicData(Data):
    path: str | None


class SyntheticTasks(Choice):
    kinds = ("values",)

    dimension: Count
    rank: Count
    samples: Count
    test_samples: Count
    noise: NonNegative


class SyntheticPlant(Choice):
    kinds = ("series",)

    rows: Count
    shift: NonNegative
    test: Inside


class TextData(Choice):
    kinds = ("text",)

    length: Count
    gate: Inside
    test: Inside
    max_sequences: Count | None


class TextFolder(TextData):
    path: str | None = None


class Partition(Choice):
    seed: Seed | None


class DirichletPartition(Partition):
    alpha: Positive
    min_size: Count


class ClassesPartition(Partition):
    per_client: Count


class QuantityPartition(Partition):
    alpha: Positive
    min_size: Count


class FeaturePartition(Partition):
    strength: Annotated[float, Field(ge=0, le=1), _Number]


class FlowerPartition(Partition):
    partitioner: str


class LinearModel(Choice):
    name: Literal["linear"]


class MlpModel(Choice):
    name: Literal["mlp"]
    hidden: Widths = [64]
    dropout: BelowOne = 0.0


class CnnModel(Choice):
    name: Literal["cnn"]
    channels: Annotated[Widths, Field(min_length=1)] = [8, 16]
    kernel: Count = 3
    hidden: Widths = [64]
    dropout: BelowOne = 0.0


class CustomModel(Choice):
    name: Literal["custom"]
    factory: str


SingleModel = LinearModel | MlpModel | CnnModel | CustomModel


class MixedModel(Choice):
    members: Annotated[
        list[Annotated[SingleModel, Field(discriminator="name")]], Field(min_length=1)
    ]


class SharedLinearModel(Choice):
    kinds = ("values",)

    rank: Count = 4
    whiten: Count = 100


class ForecastModel(Choice):
    kinds = ("series",)

    components: Count = 20
    lags: Count = 2


class NgramModel(Choice):
    kinds = ("text",)

    order: Annotated[Count, Field(le=7)] = 3
    smoothing: Positive = 10.0
    max_entries: Count | None = None


class TransformerModel(Choice):
    kinds = ("text",)

    width: Count = 48
    layers: Count = 2
    heads: Count = 4

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError("model.width should be a multiple of model.heads")
        return self


class PretrainedModel(Choice):
    kinds = ("text",)

    source: str  # one name or folder, or one per client with commas between
    fine_tune: bool = True

    @property
    def sources(self) -> list[str]:
        return [self.source] if Path(self.source).is_dir() else self.source.split(",")


class Train(Section):
    optimizer: str  # "sgd", "adam", or a torch optimizer as in "RMSprop(alpha=0.9)"
    lr: NonNegative
    schedule: Literal["constant", "cosine", "linear", "exponential"]
    horizon: Count | None
    final: Annotated[float, Field(ge=0, le=1), _Number]
    warmup: Whole
    epochs: Count
    batch_size: Count | None
    momentum: BelowOne
    weight_decay: NonNegative
    shuffle: bool
    head_ratio: Positive
    alternating: bool

    @property
    def has_two_time_scales(self) -> bool:
        return self.head_ratio != 1 or self.alternating

    @model_validator(mode="after")
    def _momentum_needs_sgd(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("train.momentum applies to train.optimizer=sgd only")
        return self

    @model_validator(mode="after")
    def _the_schedule_has_room(self) -> Self:
        if self.schedule == "exponential" and not self.final:
            raise ValueError("train.schedule=exponential needs train.final above 0")
        if self.schedule != "constant" and self.horizon and self.warmup + 1 >= self.horizon:
            raise ValueError("train.horizon, by default rounds, should exceed train.warmup + 1")
        return self


class TrimmedMean(Choice):
    trim: Annotated[float, Field(gt=0, lt=0.5), _Number]


class Krum(Choice):
    faulty: Whole
    keep: Count


class ClientPrivacy(Choice):
    clip: Positive
    noise: NonNegative
    delta: Inside
    seeded: bool


class TopK(Choice):
    share: Share


class Quantised(Choice):
    bits: Annotated[Count, Field(le=16)]


class Faults(Section):
    dropout: BelowOne
    clients: Whole
    kind: Literal["flip", "noise"]
    scale: NonNegative


class Attack(Section):
    kind: Literal["pgd", "fgsm"]
    eps: NonNegative | None
    norm: Norm
    steps: Count
    step_size: Positive | None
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


class Round(Section):
    deadline: Positive | None
    quorum: Count


class Checkpoint(Section):
    every: Whole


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
    data: Choice
    partition: Partition
    model: Choice
    aggregator: Choice
    privacy: Choice
    compression: Choice
    faults: Faults
    clients: Count | None
    fraction: Share
    rounds: Count
    seed: Seed
    train: Train
    attack: Attack
    eval: Eval
    round: Round
    checkpoint: Checkpoint
    states: States
    engine: Literal["local", "messages", "ray", "deploy"]
    ray: Ray
    deploy: Deploy
    workers: Count | None
    device: Device
    dtype: Literal["float32", "float64"]
    out: str | None

    @property
    def partition_seed(self) -> int:
        return self.seed if self.partition.seed is None else self.partition.seed

    @property
    def data_is_on_nodes(self) -> bool:
        """The user's own data, and no path to it: each node names its own."""
        return isinstance(self.data, FileData | TextFolder) and self.data.path is None

    @property
    def pieces(self) -> list[str]:
        """Those that change how updates travel or are averaged, as keys."""
        chosen = {g: getattr(self, g).name for g in ("aggregator", "privacy", "compression")}
        return [f"{group}={name}" for group, name in chosen.items() if name not in ("mean", "none")]

    def evaluates_after(self, round: int) -> bool:
        return self._is_due(round, self.eval.every)

    def checkpoints_after(self, round: int) -> bool:
        # A node keeps its states of the last few rounds only.
        return self.engine == "deploy" or self._is_due(round, self.checkpoint.every)

    def _is_due(self, round: int, every: int) -> bool:
        return round == self.rounds or (every > 0 and round % every == 0)


CHOICE_SCHEMAS: dict[str, dict[str, type[Choice]]] = {
    "data": {
        "digits": DigitsData,
        "fashion_mnist": PublicData,
        "mnist": PublicData,
        "cifar10": PublicData,
        "file": FileData,
        "flower": FlowerData,
        "synthetic_tasks": SyntheticTasks,
        "synthetic_plant": SyntheticPlant,
        "bundled_text": TextData,
        "fortunes": TextData,
        "text": TextFolder,
    },
    "partition": {
        "auto": Partition,
        "natural": Partition,
        "iid": Partition,
        "dirichlet": DirichletPartition,
        "classes": ClassesPartition,
        "quantity": QuantityPartition,
        "features": FeaturePartition,
        "flower": FlowerPartition,
    },
    "model": {
        "linear": LinearModel,
        "mlp": MlpModel,
        "cnn": CnnModel,
        "custom": CustomModel,
        "mixed": MixedModel,
        "mixed_mlp": MixedModel,
        "shared_linear": SharedLinearModel,
        "forecast": ForecastModel,
        "ngram": NgramModel,
        "transformer": TransformerModel,
        "pretrained": PretrainedModel,
    },
    "aggregator": {"mean": Choice, "median": Choice, "trimmed_mean": TrimmedMean, "krum": Krum},
    "privacy": {"none": Choice, "dp": ClientPrivacy},
    "compression": {"none": Choice, "topk": TopK, "quantise": Quantised},
}
