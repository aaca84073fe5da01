"""A node's own settings. They are its owner's, and come from its machine alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field, StrictBool, StrictInt, ValidationError

from fedlab.config.schema import Encoding, Section
from fedlab.core.disclosure import Refusal
from fedlab.nodes.handlers import own_log
from fedlab.nodes.policy import DEFAULT_MIN_ROWS, Policy
from fedlab.support.errors import InputError
from fedlab.wire import private

_WANTED = {
    "partition-id": "a whole number",
    "num-partitions": "a whole number",
    "min-rows": "a whole number from 1",
    "share-expert": "true or false",
    "encoding": "an encoding's name, such as windows-1252,",
}


class NodeConfig(Section):
    # Keys are spelt as Flower's own, and those of other apps are none of our business.
    model_config = ConfigDict(extra="ignore", alias_generator=lambda name: name.replace("_", "-"))

    partition_id: StrictInt = Field(ge=0)
    num_partitions: StrictInt = Field(ge=1)
    name: str | int | None = None
    data_path: str = ""
    test_file: str = ""
    encoding: Encoding = None
    min_rows: StrictInt = Field(DEFAULT_MIN_ROWS, ge=1)
    share_expert: StrictBool = False
    state_dir: str = ""
    site_dir: str = ""
    device: str = ""
    policy: Policy = Policy()  # given as its file's path

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        # An owner who writes min_rows for min-rows must not get the default in silence.
        spelt = {key.replace("_", "-"): value for key, value in given.items()}
        if "policy" in spelt:
            try:
                policy = Policy.read(Path(str(spelt["policy"])).expanduser())
            except InputError as error:
                own_log.error("%s", error)
                raise Refusal("It cannot read its policy. Its log has the details.") from None
            spelt |= {"min-rows": policy.min_rows, "share-expert": policy.share_expert}
            spelt["policy"] = policy
        try:
            return cls.model_validate(spelt)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            wanted = _WANTED.get(key, "text")
            raise Refusal(f"This node's node config needs {wanted} for {key}.") from None

    @property
    def state_folder(self) -> Path:
        default = private.flower_home() / "fedlab" / "states"
        return Path(self.state_dir).expanduser() if self.state_dir else default

    @property
    def ledger_folder(self) -> Path:
        """Apart from the runs' states, which an owner may delete."""
        return Path(self.site_dir) if self.site_dir else self.state_folder / ".privacy"

    @property
    def cache_folder(self) -> Path:
        return self.state_folder / ".cache"  # no run has such a name
