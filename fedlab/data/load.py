"""From a config to what each client holds."""

from fedlab.config.schema import Config
from fedlab.data.arrays import load_arrays
from fedlab.data.federated import FederatedData
from fedlab.data.tasks import load_tasks
from fedlab.data.text import load_text


def load_data(config: Config) -> FederatedData:
    loaders = {"values": load_tasks, "text": load_text}
    return loaders.get(config.model.kinds[0], load_arrays)(config)
