"""How the user's samples are laid out, where that is more than one array and one label."""

import math
from typing import Literal, Self

from fedlab.config.schema import Section, Whole

Shape = tuple[Whole, ...]


class Field(Section):
    name: str = ""
    shape: Shape = ()  # of one sample
    dtype: str = "float"  # "float" for the run's own type, or a name in NumPy such as "int64"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class SampleLayout(Section):
    """It holds no sample's value. A reader fills in the first part, and the task the second.

    Several inputs are stored as one flat row of floats, so that every engine and method sees one
    tensor. The model gets them back as they were.
    """

    target: Field = Field()
    inputs: list[Field] = []  # noqa: RUF012
    # An item is (x, y), (a, b, y), ((a, b), y), ({...}, y), one dict of fields, or x alone.
    nesting: Literal["pair", "row", "tuple", "dict", "record", "bare"] = "pair"
    names: list[str] = []  # of the target's columns, if they have any  # noqa: RUF012

    task: str = ""
    # What a model's outputs are: logits of rival classes, logits of separate labels, or numbers.
    kind: Literal["classes", "labels", "numbers", "any"] = "any"
    outputs: Whole = 1  # for each position
    positions: Shape = ()  # such as the pixels of a mask
    may_be_wider: bool = False  # whether a model may know classes that the data lacks
    is_causal: bool = False  # whether an output must not depend on later inputs
    is_one_hot: bool = False
    is_shifted: bool = True  # False if the target is the input, and the task must shift it
    ignored: int = -100  # the label of a position that does not count
    event: Literal[0, 1] = 1  # the column of a survival target that is no time
    event_value: Literal[0, 1] = 1  # in that column, for a sample that had the event

    @classmethod
    def plain(cls, classes: int) -> Self:
        """Return the layout of one label for each sample, or with no `classes` of one number."""
        if classes:
            return cls(target=Field(dtype="int64"), kind="classes", outputs=classes)
        return cls(kind="numbers")

    @property
    def width(self) -> int:
        """The number of a model's outputs for one sample."""
        return self.outputs * math.prod(self.positions)

    @property
    def input_shape(self) -> tuple[int, ...]:
        sizes = [each.size for each in self.inputs]
        return (sum(sizes),) if len(sizes) > 1 else self.inputs[0].shape or (1,)
