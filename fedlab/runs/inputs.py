"""inputs.json: how a run's models expect their samples."""

from pathlib import Path
from typing import Self

from fedlab.config.schema import Section
from fedlab.data.census import Census
from fedlab.data.federated import FederatedData
from fedlab.data.preprocessing import Profile
from fedlab.readers.layout import SampleLayout
from fedlab.setup import Setup
from fedlab.support import stored_json
from fedlab.support.errors import InputError

INPUTS = "inputs.json"


class Inputs(Section):
    shape: tuple[int, ...]
    from_images: bool  # and so scaled to [0, 1]
    names: list[str]  # of a table's inputs, in order
    profile: Profile | None
    signature: list[float]  # some initial outputs, by which an edited module is noticed
    layout: SampleLayout | None = None

    @classmethod
    def of(cls, setup: Setup, data: FederatedData | Census) -> Self:
        return cls(
            shape=data.input_shape,
            from_images=data.from_images,
            names=setup.profile.inputs if setup.profile else [],
            profile=setup.profile,
            signature=setup.signature,
            layout=data.layout,
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / INPUTS).exists():
            raise InputError(f"{folder} holds no model yet. Finish it with fedlab resume.")
        return stored_json.read(folder / INPUTS, cls)
