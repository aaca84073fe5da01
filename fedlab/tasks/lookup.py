"""Finds a run's task through its file in experiments/conf/task."""

from fedlab.config import catalog
from fedlab.config.schema import Config
from fedlab.data.federated import FederatedData
from fedlab.data.preprocessing import Profile
from fedlab.models.architecture import Architecture
from fedlab.models.build import members_of
from fedlab.readers.dataset import OwnData
from fedlab.readers.layout import SampleLayout
from fedlab.support.errors import InputError
from fedlab.tasks.task import Task


def task_class(name: str | None) -> type[Task]:
    """Without a name, return the base class, which reads labelled samples for any task."""
    return catalog.class_of("task", name) if name else Task


def models_task(config: Config) -> type[Task]:
    """Return the task as far as it is known before the data is read."""
    return task_class(members_of(config.model)[0].task)


def make_task(
    config: Config,
    posed: str,
    classes: list[str],
    profile: Profile | None,
    layout: SampleLayout | None,
    architectures: list[Architecture],
) -> Task:
    """Return the task that the model is made for, or else the one that the data has `posed`."""
    name, layout = (
        members_of(config.model)[0].task or posed,
        layout or SampleLayout.plain(len(classes)),
    )
    if layout.may_be_wider:  # the models may know classes that the data lacks
        width, *others = {each.form.outputs for each in architectures}
        if others:
            raise InputError("The models differ in their numbers of outputs. Set data.classes.")
        layout = layout.model_copy(update={"outputs": width})
        classes = classes and [*classes, *map(str, range(len(classes), width))]
    return task_class(name)(name, config, classes, profile, layout)


def load_data(config: Config, own: OwnData | None = None) -> FederatedData:
    """Return what each client holds. With `own`, all but that client are empty."""
    if own is None and config.data_is_on_nodes:
        raise InputError(f"data={config.data.name} needs a value for data.path.")
    data = models_task(config).load(config, own)
    return data.pooled() if catalog.pools(config.method.name) else data
