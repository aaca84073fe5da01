"""A site's policy: what its owner allows a run to do. No key of a run can change it."""

import math
import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, ValidationError, field_validator

from fedlab.config import catalog
from fedlab.config.files import read_config
from fedlab.config.schema import Config, Inside, Positive, Section
from fedlab.core.disclosure import Refusal
from fedlab.nodes.sites import Site
from fedlab.readers.tables.grids import plain
from fedlab.support.errors import InputError, listing, suggest

POLICY = "policy.yaml"
DEFAULT_MIN_ROWS = 5
TEMPLATE = f"""\
# What this site allows. The node reads this file for every message, so an edit counts at once.

columns: null        # a table's columns that a run may use, as [age, ward, outcome]; null is all
group: null          # the column that names the patient; it keeps rows together, and is no input
methods: null        # the methods that may run, as [fedavg, fedprox]; null is all
min_rows: {DEFAULT_MIN_ROWS}          # the fewest rows behind anything that the node tells
secure_sums: false   # a number, such as 3: replies leave only in secure sums of so many sites
privacy: null        # a budget for all runs together, as {{epsilon: 8, delta: 1.0e-5}}
share_expert: false  # whether modular_experts may send the site's expert, which can repeat its text
"""
_COLUMN_KEYS = ("label", "text", "prompt", "completion", "client", "time", "keep", "categorical")
_WANTED = {
    "columns": "a list of columns' names, or null",
    "group": "a column's name, or null",
    "min_rows": "a whole number from 1",
    "secure_sums": "false, or a number of sites from 2",
    "privacy": "null, or as in {epsilon: 8, delta: 1.0e-5}, with both above 0 and delta below 1",
    "share_expert": "true or false",
}


class Budget(Section):
    epsilon: Positive
    delta: Inside = 1e-5


class Policy(Section):
    columns: tuple[str, ...] | None = None
    group: str | None = None
    methods: tuple[str, ...] | None = None
    min_rows: StrictInt = Field(default=DEFAULT_MIN_ROWS, ge=1)
    secure_sums: Literal[False] | Annotated[StrictInt, Field(ge=2)] = False
    privacy: Budget | None = None
    share_expert: StrictBool = False

    @field_validator("columns", mode="before")
    @classmethod
    def _as_in_a_header(cls, names: object) -> object:
        return tuple(map(plain, names)) if isinstance(names, list) else names

    @classmethod
    def read(cls, path: Path) -> Self:
        if os.name != "nt" and path.exists() and path.stat().st_mode & 0o022:
            raise InputError(f"Others can edit {path}. Run chmod go-w on it.")
        try:
            policy = cls.model_validate(read_config(path, example="min_rows: 5"))
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            if key not in cls.model_fields:
                hint = suggest(key, cls.model_fields)
                raise InputError(f"{path}: there is no entry {key}.{hint}") from None
            wanted = _WANTED.get(key, "a list of names, or null")
            raise InputError(f"{path}: {key} should be {wanted}.") from None
        for name in set(policy.methods or ()) - set(known := catalog.names("method")):
            raise InputError(f"{path}: there is no method {name}.{suggest(name, known)}")
        return policy

    def require_allowed(self, config: Config) -> None:
        """Raise unless the run may go on. The budget is checked as it is spent."""
        if self.methods is not None and config.method.name not in self.methods:
            allowed = listing(self.methods, 50) or "none"
            raise Refusal(f"Its policy allows these methods alone: {allowed}.")
        needs, threshold = [], getattr(config.aggregator, "threshold", None) or 2
        if self.secure_sums and not (config.sums_securely and threshold >= self.secure_sums):
            needs.append(f"aggregator=secure with aggregator.threshold={self.secure_sums} or more")
        if (getattr(config.aggregator, "holders", None) or math.inf) < self.secure_sums:
            needs.append(f"aggregator.holders={self.secure_sums} or more")
        if self.privacy and not (config.protects_records and config.has_secret_noise):
            needs.append("privacy=records, with noise that is not seeded")
        if self.privacy and config.privacy.as_dict().get("score_noise") == 0:
            needs.append("noise on the scores, so leave out privacy.score_noise=0")
        if (self.privacy or self.secure_sums) and config.protocol == 1:
            needs.append("a new run, and not one of release 0.1.0")
        if needs:
            needs += ["data.schema"] * (getattr(config.data, "schema", "") is None)
            raise Refusal(f"Its policy needs {'; and '.join(needs)}.")
        self._require_its_group(config)
        if self.columns is not None:
            self._require_its_columns(config, self.columns)

    def mistake_for(self, site: Site) -> str | None:
        """Return, for the owner, a name that the site's table lacks."""
        names = [*(self.columns or ()), *{plain(self.group or "none")} - {"none"}]
        if not (names and (path := site.path(site.data))):
            return None
        from fedlab.data.own_files import find_files
        from fedlab.readers.tables.grids import NoColumnError
        from fedlab.readers.tables.problems import Problems
        from fedlab.readers.tables.table import Layout, read_table

        try:
            kind, files = find_files(Path(path), True)
            layout = Layout(names, POLICY, encoding=site.encoding)
            header = read_table(files[0], layout, Problems()).columns if kind == "table" else names
        except NoColumnError as error:
            return str(error)
        except InputError:  # which a run's keys may settle
            return None
        for name in (name for name in names if name not in header):
            return f"{POLICY} names the column {name}, which the data lacks.{suggest(name, header)}"
        return None

    def _require_its_group(self, config: Config) -> None:
        """Under a budget, a run must not make the protected unit smaller than a patient."""
        asked, own = getattr(config.data, "group", None), self.group
        is_same = bool(asked and own and plain(asked) == plain(own))
        if own and config.data.name != "file" and config.data_is_on_nodes and not is_same:
            raise Refusal("Its policy names a group, which such data must name in data.group too.")
        if asked and (own or self.privacy) and not is_same:
            raise Refusal("Its policy decides which rows are one patient's. Leave out data.group.")

    def _require_its_columns(self, config: Config, allowed: tuple[str, ...]) -> None:
        data = config.data.as_dict()
        if config.data.name != "file" or data["columns"]:
            raise Refusal(
                "Its policy names columns by the table's own header. So a run needs data=file, and "
                "no data.columns."
            )
        keys = (*_COLUMN_KEYS, *["group"] * (not self.group and data["group"] != "none"))
        values = (data.get(key) or [] for key in keys)
        named = [name for each in values for name in ([each] if isinstance(each, str) else each)]
        if barred := listing(name for name in named if plain(name) not in allowed):
            raise Refusal(f"Its policy does not allow the column {barred}.")
