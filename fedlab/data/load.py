"""From a config to what each client holds."""

from fedlab.config.schema import Config
from fedlab.data.arrays import load_arrays
from fedlab.data.dataset import OwnData
from fedlab.data.federated import FederatedData
from fedlab.data.series import load_series
from fedlab.data.tasks import load_tasks
from fedlab.data.text import load_text
from fedlab.errors import InputError


def load_data(config: Config, own: OwnData | None = None) -> FederatedData:
    """With `own`, the other clients are empty. The one gets what a file of all would give it."""
    if own is None and config.data_is_on_nodes:
        raise InputError(f"data={config.data.name} needs a value for data.path.")
    loaders = {"values": load_tasks, "text": load_text, "series": load_series}
    return loaders.get(config.model.kinds[0], load_arrays)(config, own)
