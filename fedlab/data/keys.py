"""The keys of the data sets that hold labelled samples."""

import warnings
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from fedlab.config import catalog
from fedlab.config.overrides import split_at_commas, unquoted
from fedlab.config.schema import (
    BelowOne,
    Config,
    Count,
    DataChoice,
    Decimal,
    Encoding,
    Inside,
    NoBoolean,
    OneOrMore,
)
from fedlab.core.disclosure import Refusal
from fedlab.data.public_schema import PublicSchema
from fedlab.readers.dataset import Dataset, OwnData
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import listing

MOST_CLASSES = 1_000_000

# Pydantic still has a deprecated method of this name.
warnings.filterwarnings("ignore", 'Field name "schema" in "(FileData|OwnFiles)" shadows')


class SampleData(DataChoice):
    """A data set of labelled samples, which fedlab splits and deals out to the clients."""

    validation: BelowOne
    max_train: Count | None
    max_test: Count | None
    pool: Count
    may_have_copies: ClassVar[bool] = False  # a public set is used as it was published

    def read(self) -> Dataset:
        raise NotImplementedError

    def load(
        self, config: Config, own: OwnData | None, real_targets: bool
    ) -> tuple[Dataset, PublicSchema | None, list[str]]:
        """Return the data set, its public schema if it has one, and notes for the user."""
        return self.read(), None, []


class HeldOutData(SampleData):
    """A data set that may have no test set of its own."""

    test: Inside


class ImageKeys(HeldOutData):
    may_have_copies = True

    image_size: Count | None
    channels: Literal[1, 3] | None


def _known_task(name: str) -> str:
    if name not in (known := ["auto", *catalog.posed_tasks()]):
        raise ValueError(f"should be one of {listing(known, 20)}")
    return name


def _bracketed(names: Any) -> Any:
    return f"[{','.join(map(str, names))}]" if isinstance(names, list) else names


class TaskKeys(HeldOutData):
    """The user's own data, whose targets may pose any task."""

    is_own_files, may_have_copies = True, True

    path: str | None = None
    task: Annotated[str, AfterValidator(_known_task)]
    label: Annotated[str | None, BeforeValidator(_bracketed)]
    classes: Annotated[Count, Field(ge=2, le=MOST_CLASSES)] | None
    ignore_label: Annotated[int, NoBoolean] | None
    event: Literal[0, 1] | None

    @property
    def ignored(self) -> int:
        """The label that does not count. If every one does, it is one that cannot occur."""
        return -(2**40) if self.ignore_label is None else self.ignore_label

    @property
    def labels(self) -> list[str]:
        """The names in `label`, which may be a list such as [time,event]."""
        if self.label and self.label[0] + self.label[-1] == "[]" and "," in self.label:
            return [unquoted(name.strip()) for name in split_at_commas(self.label[1:-1])]
        return [self.label] if self.label else []

    def require_stated(self, where: str) -> None:
        """Raise if it is clear from the keys that one site's labels would shape the model."""

    def require_task(self, where: str) -> None:
        counts_classes = (
            catalog.entry("task", self.task).get("has_classes") if self.task != "auto" else False
        )
        if self.task == "auto" or (counts_classes and not self.classes):
            raise Refusal(
                f"{where}, no site's labels may decide the task or the model's shape. Set "
                "data.task, and data.classes to the number of classes if there are any."
            )


class FileData(ImageKeys, TaskKeys):
    text: Annotated[list[str], OneOrMore]
    prompt: Annotated[list[str], OneOrMore]
    completion: str | None
    client: str | None
    ignore: list[str]
    categorical: list[str]
    decimal: Decimal
    sheet: str | None
    encoding: Encoding
    columns: list[str]
    missing_codes: Annotated[list[float | str], OneOrMore] | None
    keep: list[str]
    group: str | None
    time: str | None
    test_file: str | None
    schema: str | None  # type: ignore[assignment]
    _readable: tuple[str, ...] | None = PrivateAttr(None)

    def on_node(self, own: OwnData) -> Self:
        """Return the keys as a node's owner changes them."""
        given = {"encoding": own.encoding or self.encoding, "group": own.group or self.group}
        keys = self.model_copy(update=given)
        if own.columns is not None:
            keys._readable = (*own.columns, *([plain(own.group)] if own.group else []))
        return keys

    @property
    def readable(self) -> tuple[str, ...] | None:
        return self._readable

    @property
    def is_text(self) -> bool:
        return bool(self.text or self.prompt)

    @model_validator(mode="after")
    def _texts_pose_one_task(self) -> Self:
        if bool(self.prompt) != bool(self.completion):
            raise ValueError("data.prompt and data.completion go together, so name both columns")
        if self.prompt and (self.text or self.label):
            raise ValueError("data.prompt goes with neither data.text nor data.label")
        targets = {plain(name) for name in (*self.labels, self.completion or "")}
        if self.is_text and len(self.labels) > 1:
            raise ValueError("with data.text, data.label names one column")
        if both := targets & {*map(plain, self.text + self.prompt)}:
            raise ValueError(f"the column {min(both)} cannot be both an input and what to predict")
        return self
