"""How every engine has a stack of clients answer a request."""

from dataclasses import replace

import torch

from fedlab.core.payload import Broadcast, Tensors, prefixed, under
from fedlab.method.client import Client, Update
from fedlab.models.architecture import Architecture
from fedlab.pieces.chosen import has_error_feedback, uploads_for
from fedlab.pieces.faults import faulty_clients
from fedlab.pieces.momentum import with_momentum
from fedlab.pieces.noisy_scores import noisy_sums
from fedlab.pieces.records import RecordPrivacy
from fedlab.pieces.vectors import trained_part
from fedlab.scoring.measuring import PERSONAL, measured
from fedlab.support.errors import RunError
from fedlab.training.cohort import Cohort
from fedlab.training.poisoning import poisoned
from fedlab.training.private_fit import sealed

GLOBAL = "fedlab/global"  # an empty tensor in a broadcast, which asks for the global model's scores
PREDICTOR = "predictor.safetensors"  # on a real node, beside its model
_UNSENT = "unsent"  # in a state: what compression has left out so far
_MOMENTUM = "client-momentum"


def first_state(client: Client, architecture: Architecture) -> Tensors:
    """Return all that one client keeps at first, for its method and for the run's pieces."""
    config, state = client.setup.config, client.initial_state(architecture)
    wanted = {_UNSENT: has_error_feedback(config), _MOMENTUM: config.train.client_momentum}
    for part in (part for part, is_wanted in wanted.items() if is_wanted):
        zeros = {name: torch.zeros_like(w) for name, w in client.averaged.parameters.items()}
        state = state | prefixed(part, zeros)
    return state


def is_personalised(client: Client, state: Tensors) -> bool:
    return client.adapts or client.personal_weights(methods_own(state)) is not None


def methods_own(state: Tensors) -> Tensors:
    ours = f"{_UNSENT}/", f"{_MOMENTUM}/"
    return {name: value for name, value in state.items() if not name.startswith(ours)}


def predictors_state(client: Client, state: Tensors) -> Tensors:
    """Return what a method's own `predictor` may read besides the personal weights."""
    if type(client).predictor is Client.predictor or client.setup.config.protocol == 1:
        return {}
    weights = set(map(id, (client.personal_weights(state := methods_own(state)) or {}).values()))
    return {
        n: v for n, v in state.items() if id(v) not in weights and not n.startswith("optimizer/")
    }


@torch.no_grad()
def personal_weights(
    client: Client, cohort: Cohort, received: Broadcast, state: Tensors
) -> Tensors:
    """Return the stacked weights of a method that adapts, as they are scored."""
    cohort = sealed(cohort) if client.setup.config.protects_records else cohort
    return client.adapted(cohort.without_test(), received, methods_own(state))


@torch.no_grad()
def answer(
    client: Client,
    kind: str,
    cohort: Cohort,
    received: Broadcast,
    state: Tensors,
    secret: bytes | None = None,
) -> Update:
    """Return the reply as it is sent. `kind` is "train", "evaluate", "inspect" or "picture".

    `secret` is a real node's, for the noise of this one reply.
    """
    config, unsent, momenta = client.setup.config, Tensors(), under(_MOMENTUM, state)
    if has_error_feedback(config) or momenta:
        unsent, state = under(_UNSENT, state), methods_own(state)
    if (is_noisy := config.has_noisy_scores) and kind != "train":
        return _noisy_evaluation(client, kind, cohort, received, state, secret)
    if config.protects_records and kind != "train":
        cohort = sealed(cohort)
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
        if GLOBAL in received.shared:
            weights = {n: received.shared.get(n, w) for n, w in client.averaged.weights.items()}
            update, personal = client._scored(cohort, cohort.shared_model(weights)), False
        else:
            update = client.evaluate(cohort, received, state)
            personal = is_personalised(client, state) and config.has_personal_baselines
        scalars, arrays = task.baseline_sums(cohort, personal=personal)
        if personal and task.measures:
            scalars[PERSONAL] = torch.ones(len(cohort))
        return replace(update, scalars=scalars | update.scalars, arrays=arrays | update.arrays)
    if config.faults.clients and config.faults.poisons:
        cohort = replace(
            cohort, data=poisoned(cohort.data, config.faults, faulty_clients(client.setup))
        )
    if isinstance(config.privacy, RecordPrivacy):
        training = config.privacy.training(client.setup, cohort, secret)
        cohort = sealed(cohort, training, with_val=is_noisy)
    update = client.train(client._for_training(cohort), received, state)
    client._require_keys_honoured(cohort)
    cohort.network.architecture.require_frozen_unchanged()
    arrays = update.arrays
    if momenta:
        start = trained_part(received.shared, client.averaged)
        arrays = with_momentum(arrays, start, momenta, config.train.client_momentum)
    for transform in uploads_for(client.setup, client.averaged, received.shared):
        arrays = transform.encode_with_feedback(arrays, cohort.clients, cohort.rng, unsent)
    return replace(
        update,
        arrays=arrays,
        state=update.state | prefixed(_UNSENT, unsent) | prefixed(_MOMENTUM, momenta),
    )


def _noisy_evaluation(
    client: Client,
    kind: str,
    cohort: Cohort,
    received: Broadcast,
    state: Tensors,
    secret: bytes | None,
) -> Update:
    """No hook of the method sees a held-out sample, so nothing of them leaves without noise."""
    keys = client.setup.config.privacy
    assert isinstance(keys, RecordPrivacy)
    if kind != "evaluate":
        raise RunError(f"Under privacy.score_noise, a client answers no request to {kind}")
    model = client.predictor(sealed(cohort, with_val=True).without_test(), received, state)
    return Update(noisy_sums(client.setup, sealed(cohort), model, keys.secrets(cohort, secret)))
