"""FedAvg's local training and its weighted sum in one call, where nothing reads single replies."""

import torch

from fedlab.core.payload import Broadcast, Replies
from fedlab.method.client import Client
from fedlab.method.strategy import is_marked
from fedlab.training.cohort import Cohort
from fedlab.training.compiled_fit import CompiledFit
from fedlab.training.optimizers import OUR_OWN


def trains_plainly(client: Client) -> bool:
    """Return whether all that a client does is to fit a copy of the global model."""
    kind, config = type(client), client.setup.config
    if kind.fit is not Client.fit or kind.local_optimizer is not Client.local_optimizer:
        return False
    has_state = any(map(client.initial_state, client.setup.architectures))
    has_extras = config.train.update or config.augment.crop or config.augment.flip
    has_extras = has_extras or config.protects_records
    is_known = config.train.optimizer in OUR_OWN and not config.faults.clients
    return is_marked(kind.train) and is_known and not (has_state or has_extras)


@torch.no_grad()
def summed_replies(client: Client, cohort: Cohort, received: Broadcast) -> Replies | None:
    """Return replies that hold their sum, and of each client's weights only the shape and type.

    The sum has the same bits as `summed_changes`. None means that the stack must train as usual.
    """
    cohort, architecture = cohort.without_test(), cohort.network.architecture
    if received.shared.keys() != set(architecture.trainable):
        return None
    model = cohort.model(architecture.frozen | received.shared)
    objective = client.local_objective(cohort, received)  # type: ignore[attr-defined]
    if getattr(objective, "term", None):  # which is compared with torch on stacked weights
        return None
    fit = CompiledFit.of(cohort, model, objective, client.local_optimizer(cohort, model))
    if not (found := fit and fit.summed(range(client.setup.config.train.epochs))):
        return None
    arrays = {
        name: torch.empty(len(cohort), *weight.shape, dtype=weight.dtype, device="meta")
        for name, weight in received.shared.items()
    }
    replies = Replies(cohort.clients, arrays, scalars=found[0])
    replies.summed.update(found[1])
    return replies
