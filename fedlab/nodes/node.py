"""A method's client half on a Flower node: its data, its state, and its answer to one message.

The `config` record of a message says which of three cases holds:

    client      a simulation: the node plays that client, whose state comes and goes in messages
    ticket      the node is the client of its `partition-id`, and keeps its states by ticket
    (neither)   the server is not ours, and is taken to accept every reply
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.app import ConfigRecord, Context, RecordDict

from fedlab.composing.federated import compose
from fedlab.config.deciding import settings_checksum
from fedlab.config.schema import Choice, Config
from fedlab.core import cores
from fedlab.core.devices import check_device
from fedlab.core.disclosure import Disclosure, Refusal
from fedlab.core.payload import Replies, Tensors
from fedlab.core.tensor_files import serialise
from fedlab.core.workers import cores_for
from fedlab.data.census import Description
from fedlab.data.federated import FederatedData
from fedlab.data.preprocessing import Profile
from fedlab.method.answering import (
    PREDICTOR,
    answer,
    first_state,
    methods_own,
    personal_weights,
    predictors_state,
)
from fedlab.method.client import Client, Update
from fedlab.method.lookup import client_of
from fedlab.models import frozen
from fedlab.nodes import secure_sums, withholding
from fedlab.nodes.agreement import under_terms
from fedlab.nodes.app_folder import require_fit_for_nodes
from fedlab.nodes.budget import Account, Ledger
from fedlab.nodes.config import NodeConfig
from fedlab.nodes.handlers import own_log
from fedlab.nodes.own_data import read_own_data
from fedlab.nodes.redaction import told_note
from fedlab.nodes.states import DiskStates, states_of
from fedlab.pieces.noisy_scores import SPENT
from fedlab.setup import make_setup
from fedlab.stacking.general import PlainNetwork
from fedlab.support import atomic
from fedlab.support.errors import InputError, listing
from fedlab.support.versions import RUN_FORMAT, VERSION
from fedlab.tasks.lookup import load_data, models_task
from fedlab.training.cohort import Cohort
from fedlab.training.radius import with_radius
from fedlab.wire import codec

_FOREIGN_TICKET = 1


@dataclass
class Node:
    config: Config
    data: FederatedData
    given_client: Client | None = None
    terms: str | None = None  # what the server found out from all nodes, as JSON
    owner: NodeConfig | None = None  # if the data is in files of the node's own
    digest: str = ""  # of those files

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the data. For a node's own files it hashes all their bytes, because a checksum
        of the columns that a run chose could be solved for a cell.
        """
        if self.owner is None:
            return self.data.fingerprint()
        both = hashlib.sha256(f"{self.digest} {self.data.fingerprint()}".encode()).hexdigest()
        if self.config.protects_records:  # a plain hash would confirm a guess of the one row left
            both = Ledger(self.owner.ledger_folder, None).keyed(f"data {both}".encode()).hex()
            return f"{both[:16]}-{both[16:32]}"
        return f"{self.digest[:16]}-{both[:16]}"

    @cached_property
    def usable_data(self) -> FederatedData:
        if self.owner is None:
            return self.data
        needs_all = models_task(self.config).needs_every_split
        return withholding.without_small_splits(self.data, self.owner.min_rows, needs_all)

    @cached_property
    def agreed_data(self) -> FederatedData:
        if self.terms is None:
            if self.owner:
                raise Refusal("Nodes with their own files need a strategy from fedlab.flower.")
            return self.data
        terms = json.loads(self.terms)
        # A run that release 0.1.0 began knows the data by its checksum.
        is_old = self.config.protocol == 1 and not self.config.protects_records
        if terms["fingerprint"] not in (self.fingerprint, *[self.data.fingerprint()] * is_old):
            raise Refusal("This node's data is not the same as when the run began.")
        pooled = terms["profile"] if self.owner else None
        profile = Profile.model_validate(pooled) if pooled else None
        return under_terms(self.usable_data, terms["classes"], profile, self.config.dtype)

    @cached_property
    def client(self) -> Client:
        if self.given_client:
            return self.given_client
        config = self.config
        if self.terms is not None:
            clip = json.loads(self.terms)["clip"]
            attack = config.attack.model_copy(update={"clip": clip and tuple(clip)})
            config = config.model_copy(update={"attack": attack})
        client = client_of(make_setup(config, self.agreed_data))
        if self.owner:
            client.disclosure = Disclosure(self.owner.min_rows, self.owner.share_expert)
        return client

    @cached_property
    def networks(self) -> list[PlainNetwork]:
        architectures = self.client.setup.architectures
        return [PlainNetwork(each, "one client per message") for each in architectures]

    def answer(self, kind: str, content: RecordDict, context: Context) -> RecordDict:
        if kind == "describe":
            text = self._describe(context).model_dump_json()
            return RecordDict({"description": ConfigRecord({"json": text})})
        header: Any = content["config"]
        if "ticket" in header or "client" in header:
            # A server that is not ours sends the frozen weights too.
            self._require_same_frozen_weights(header.get("frozen", []))
        if kind == "agree":
            self.client.require_consent()
            if account := self._account(context):
                account.require_room_for_the_run()
            return RecordDict({"ready": ConfigRecord({"networks": len(self.networks)})})
        device, simulated = self.config.device, "client" in header
        index = header["client"] if simulated else NodeConfig.read(context.node_config).partition_id
        network = self.networks[index % len(self.networks)]
        received = codec.read_broadcast(content, device)

        states, ticket = (
            states_of(context, header.get("run")),
            header.get("ticket", _FOREIGN_TICKET),
        )
        if simulated:
            state = codec.read_tensors(content, "state", device)
        elif "ticket" in header:
            states.keep_only([ticket, *header["accepted"]])
            state = states.read(header["accepted"][0], device) if header["accepted"][0] else {}
        else:
            state = states.read(ticket, device) if states.holds(ticket) else {}
        state = state or first_state(self.client, network.architecture)
        ids = np.array([index])
        cohort = Cohort(ids, header["server-round"], self.config.seed, self.agreed_data, network)
        stacked = {name: value[None].to(device, copy=True) for name, value in state.items()}
        if kind == "keep":
            assert isinstance(states, DiskStates)
            own = self.client.personal_weights(methods_own(state)) or {}
            if self.client.adapts:
                adapted = personal_weights(self.client, cohort, received, stacked)
                own = {name: value[0] for name, value in adapted.items()}
            more = predictors_state(self.client, state)
            return self._keep_model(states.folder, index, cohort.round, received.shared | own, more)

        secret, spent, update = None, 0, None
        is_noisy = kind == "evaluate" and self.config.has_noisy_scores
        if (kind == "train" or is_noisy) and not simulated and (account := self._account(context)):
            run = header.get("run") or f"flower-{context.run_id}"
            try:
                secret, spent = account.charge(kind, run, cohort.round, received, state)
            except Refusal as error:
                if not is_noisy:
                    raise
                own_log.warning("%s", error)  # a refusal would cost the run its model
                update = Update({"num-examples": torch.zeros(1), SPENT: torch.ones(1)})
        with cores.lent(1 if simulated else cores_for(self.config.workers, device)):
            update = update or answer(self.client, kind, cohort, received, stacked, secret)
        if self.owner and kind != "train":
            measures, least = self.client.setup.task.measures, self.owner.min_rows
            update = withholding.told_scores(update, self.agreed_data, measures, least)
        replies, changed = update.as_replies(ids), update.state
        if self.config.sums_securely and not simulated:
            reply = secure_sums.offer(self.client, kind, header, states, received, replies)
        else:
            reply = codec.write_reply(replies)
        if spent and kind == "train":
            reply["spent"] = ConfigRecord({"rounds": spent})
        if changed and kind == "train":
            state = state | {name: value[0] for name, value in changed.items()}
            if simulated:
                reply["state"] = codec.pack(state)
            else:
                states.write(ticket, state)  # before the reply leaves, or it could be lost
                reply["stored"] = ConfigRecord({"ticket": ticket})
        return reply

    def _account(self, context: Context) -> Account | None:
        is_simulated = not (self.owner or context.node_config.get("state-dir"))  # under flwr run
        if is_simulated or not self.config.protects_records:
            return None
        node = NodeConfig.read(context.node_config)
        rows = int(self.data.sizes["train"][node.partition_id])
        groups, ledger = self.data.groups, Ledger(node.ledger_folder, node.policy.privacy)
        about = [self.terms, node.partition_id, groups]
        return Account(ledger, self.config, rows, self.fingerprint, about)

    def _require_same_frozen_weights(self, servers: list[float]) -> None:
        if not frozen.are_alike(self.client.setup.frozen_sketch, servers):
            raise Refusal("The model's frozen weights on this node are not those on the server.")

    def _describe(self, context: Context) -> Description:
        index, data = NodeConfig.read(context.node_config).partition_id, self.usable_data
        if index >= len(data.clients):
            raise Refusal(f"partition-id={index}, but there are {len(data.clients)} clients.")
        return Description(
            client=index,
            clients=len(data.clients),
            name=str((self.owner and self.owner.name) or data.clients[index]),
            site=str(context.node_config.get("name", "")),
            version=VERSION,
            settings=" ".join(map(settings_checksum, self._equal_configs())),
            fingerprint=self.fingerprint,
            own_file=self.owner is not None,
            sizes={split: int(sizes[index]) for split, sizes in self.data.sizes.items()},
            input_shape=data.input_shape,
            partition=data.partition,
            idle_keys=data.idle_keys,
            from_images=data.from_images,
            has_classes=bool(data.classes),
            is_public=data.is_public,
            group_size=1 if self.config.has_noisy_scores else max(1, round(data.group_size)),
            layout=data.layout,
            **self._about_the_rows(),
        )

    def _equal_configs(self) -> list[Config]:
        """A strategy that was built on the data itself has a number for attack.eps=auto."""
        with suppress(InputError):
            if self.owner is None:
                simulated = self.config.model_copy(update={"engine": "local"})
                return [self.config, with_radius(simulated, self.data)]
        return [self.config]

    def _about_the_rows(self) -> dict[str, Any]:
        data = self.data
        if self.owner is None:
            told = {"classes": data.classes, "profile": data.profile, "notes": data.notes}
            return told | {"value_range": data.value_range()}
        least = self.owner.min_rows
        profile = withholding.told_profile(data, least)
        features = (
            list(zip(data.profile.features, profile.features)) if profile and data.profile else []
        )
        notes = []
        for note in data.notes:
            own_log.warning("%s", note)
            notes.append(told_note(note, (feature.name for feature, _ in features)))
        if withheld := listing(own.name for own, told in features if own != told):
            notes.append(f"It withholds what rests on fewer than {least} rows of: {withheld}.")
        # A note or a range has no noise, and one training row can change it.
        is_silent = self.config.protects_records
        return {
            "min_rows": least,
            "classes": withholding.named_classes(data, least, self.config),
            "value_range": (0, 0)
            if is_silent
            else withholding.told_range(data, least, self.config),
            "profile": profile,
            "notes": [] if is_silent else notes,
        }

    def _keep_model(
        self, folder: Path, index: int, server_round: int, weights: Tensors, more: Tensors
    ) -> RecordDict:
        setup = self.client.setup
        about = {
            "format": RUN_FORMAT,
            "round": server_round,
            "classes": setup.classes,
            "client": index,
        }
        state_dict = setup.architecture_of(index).state_dict(weights)
        atomic.write(folder / "model.safetensors", serialise(state_dict, about))
        if more:
            atomic.write(folder / PREDICTOR, serialise(more, about))
        if backbone := setup.architecture_of(index).backbone:
            (folder / backbone.folder).mkdir(exist_ok=True)
            for name, content in backbone.files(state_dict).items():
                atomic.write(folder / backbone.folder / name, content)
        nothing = {"num-examples": setup.like.new_zeros(1)}
        return codec.write_reply(Replies(np.array([index]), scalars=nothing))


def node_for(settings: dict[str, Any], keys: list[str], header: Any, context: Context) -> Node:
    """The node that a saved config and further keys describe, on this machine."""
    if "client" in header:
        if context.node_config.get("data-path"):
            raise Refusal("A node with data of its own plays no simulated client.")
        return _load(json.dumps(settings), (*keys, "engine=messages"), None, None, None)
    node = NodeConfig.read(context.node_config)
    keys = [*keys, *[f"device={node.device}"] * bool(node.device), "engine=deploy"]
    return _load(
        json.dumps(settings), tuple(keys), node, header.get("protocol"), header.get("terms")
    )


@lru_cache(maxsize=1)  # a simulation's process answers many messages
def _load(
    settings: str,
    keys: tuple[str, ...],
    node: NodeConfig | None,
    protocol: int | None,
    terms: str | None,
) -> Node:
    try:
        config = compose(keys, json.loads(settings))
        check_device(config.device)
        if node is not None:
            config = _config_of(node, config, protocol or config.protocol)
    except InputError as error:  # no data has been read yet
        raise Refusal(str(error)) from None
    if node is None or not config.data_is_on_nodes:
        return Node(config, load_data(config), terms=terms)
    data, digest = read_own_data(_with_secret_split(config, node), node)
    return Node(config, data, terms=terms, owner=node, digest=digest)


def _with_secret_split(config: Config, node: NodeConfig) -> Config:
    """A row's side follows from its content and the seed, and the sides' sizes are public.

    So under a known seed, those sizes would confirm a guess of a row.
    """
    if not (config.protects_records and config.has_secret_noise):
        return config
    seed = int.from_bytes(Ledger(node.ledger_folder, None).keyed(b"split")[:8]) >> 1
    partition = config.partition.model_copy(update={"seed": seed})
    return config.model_copy(update={"partition": partition})


def _config_of(node: NodeConfig, config: Config, protocol: int) -> Config:
    index, count = node.partition_id, node.num_partitions
    if config.clients not in (None, count):
        raise InputError(f"clients={config.clients}, but the federation has {count} nodes.")
    if index >= count:
        raise InputError(f"partition-id={index} should be below num-partitions={count}.")
    model = _without_start(config.model)
    config = config.model_copy(update={"clients": count, "protocol": protocol, "model": model})
    node.policy.require_allowed(config)
    require_fit_for_nodes(config)
    if config.data_is_on_nodes and not node.data_path:
        raise InputError("This node has no data-path in its node config.")
    if node.data_path and not config.data_is_on_nodes:
        if config.data.is_own_files:
            raise InputError("This node has a data-path of its own. Leave out data.path.")
        if protocol > 1:
            raise InputError(
                f"This node has files of its own, and data={config.data.name} would train on other "
                "data. Set data=file, data=custom or data=text."
            )
    return config


def _without_start(model: Choice) -> Choice:
    """A warm start's file is on the server, which sends its weights."""
    if members := getattr(model, "members", None):
        return model.model_copy(update={"members": list(map(_without_start, members))})
    return model.model_copy(update={"weights": None}) if hasattr(model, "weights") else model
