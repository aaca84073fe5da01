"""How every engine has a stack of clients answer a request."""

from dataclasses import replace

import torch

from fedlab.core.payload import Broadcast, Tensors
from fedlab.method.client import Client, Update
from fedlab.pieces.chosen import uploads_for
from fedlab.scoring.measuring import PERSONAL, measured
from fedlab.training.cohort import Cohort


@torch.no_grad()
def answer(
    client: Client, kind: str, cohort: Cohort, received: Broadcast, state: Tensors
) -> Update:
    """Return the reply as it is sent. `kind` is "train", "evaluate", "inspect" or "picture"."""
    if kind == "inspect":
        return client.inspect(cohort, received, state)
    task = client.setup.task
    if kind == "picture":  # which no node answers
        model = client.predictor(cohort.without_test(), received, state)
        rows = measured(
            task.pictured(client.setup.may_show_samples), task.arranged, cohort, model, "test"
        )
        return Update({"num-examples": cohort.sizes("test")}, ragged=rows)
    if kind == "evaluate":
        update = client.evaluate(cohort, received, state)
        personal = client.personal_weights(state) is not None
        scalars, arrays = task.baseline_sums(cohort, personal=personal)
        if personal and task.measures:
            scalars[PERSONAL] = torch.ones(len(cohort))
        return replace(update, scalars=scalars | update.scalars, arrays=arrays | update.arrays)
    update = client.train(client._for_training(cohort), received, state)
    client._require_keys_honoured(cohort)
    cohort.network.architecture.require_frozen_unchanged()
    arrays = update.arrays
    for transform in uploads_for(client.setup, client.averaged, received.shared):
        arrays = transform.encode(arrays, cohort.clients, cohort.rng)
    return replace(update, arrays=arrays)
