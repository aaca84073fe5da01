"""A method's client half on a Flower node: its data, its state, and its answer to one message.

The `config` record of a message says which of three cases holds:

    client      a simulation: the node plays that client, whose state comes and goes in messages
    ticket      the node is the client of its `partition-id`, and keeps its states by ticket
    (neither)   the server is not ours, and is taken to accept every reply
"""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, RecordDict

import fedlab
from fedlab import atomic
from fedlab.client import Client
from fedlab.config.compose import compose
from fedlab.config.deciding import settings_checksum
from fedlab.config.methods import method_of
from fedlab.config.schema import Config
from fedlab.data.census import Description
from fedlab.data.dataset import OwnData
from fedlab.data.federated import FederatedData
from fedlab.data.load import load_data
from fedlab.data.preprocessing import Profile
from fedlab.devices import check_device
from fedlab.errors import InputError
from fedlab.flower import codec
from fedlab.flower.node_state import DiskStates, states_of
from fedlab.payload import Broadcast, Replies, Tensors
from fedlab.runs.checkpoints import serialise
from fedlab.runs.folder import FORMAT
from fedlab.setup import make_setup
from fedlab.stacking.general import PlainNetwork
from fedlab.training.cohort import Cohort

_FOREIGN_TICKET = 1


@dataclass
class Node:
    config: Config
    data: FederatedData
    own_file: bool = False
    given_client: Client | None = None
    terms: str | None = None  # what the server found out from all nodes, as JSON

    @cached_property
    def agreed_data(self) -> FederatedData:
        if self.terms is None:
            if self.own_file:
                raise InputError("Nodes with their own files need a strategy from fedlab.flower.")
            return self.data
        terms = json.loads(self.terms)
        if terms["fingerprint"] != self.data.fingerprint():
            raise InputError("This node's data is not the same as when the run began.")
        data = self.data.with_classes(terms["classes"])
        if not (self.own_file and data.profile):
            return data
        profile = Profile.model_validate(terms["profile"])
        if data.raw_columns is None:
            return data.in_order_of(profile)
        return data.preprocessed(profile, self.config.dtype)

    @cached_property
    def client(self) -> Client:
        if self.given_client:
            return self.given_client
        config = self.config
        if self.terms is not None:
            clip = json.loads(self.terms)["clip"]
            attack = config.attack.model_copy(update={"clip": clip and tuple(clip)})
            config = config.model_copy(update={"attack": attack})
        return method_of(config.method).client(make_setup(config, self.agreed_data))

    @cached_property
    def networks(self) -> list[PlainNetwork]:
        architectures = self.client.setup.architectures
        return [PlainNetwork(each, "one client per message") for each in architectures]

    def answer(self, task: str, content: RecordDict, context: Context) -> RecordDict:
        if task == "describe":
            text = self._describe(context).model_dump_json()
            return RecordDict({"description": ConfigRecord({"json": text})})
        if task == "warm":
            return RecordDict({"ready": ConfigRecord({"networks": len(self.networks)})})
        header: Any = content["config"]
        device, simulated = self.config.device, "client" in header
        index = header["client"] if simulated else _whole_number(context, "partition-id")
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
        state = state or self.client.initial_state(network.architecture)
        if task == "keep":
            assert isinstance(states, DiskStates)
            return self._keep_model(states.folder, index, header["server-round"], received, state)

        ids = np.array([index])
        cohort = Cohort(ids, header["server-round"], self.config.seed, self.agreed_data, network)
        stacked = {name: value[None].clone() for name, value in state.items()}
        update = self.client.answer(task, cohort, received, stacked)
        reply, changed = codec.write_reply(update.as_replies(ids)), update.state
        if changed and task == "train":
            state = state | {name: value[0] for name, value in changed.items()}
            if simulated:
                reply["state"] = codec.pack(state)
            else:
                states.write(ticket, state)  # before the reply leaves, or it could be lost
                reply["stored"] = ConfigRecord({"ticket": ticket})
        return reply

    def _describe(self, context: Context) -> Description:
        index, data = _whole_number(context, "partition-id"), self.data
        if index >= len(data.clients):
            raise InputError(f"partition-id={index}, but there are {len(data.clients)} clients.")
        notes = list(data.notes)
        if "data-path" in context.node_config and not self.own_file:
            notes.append(
                f"The nodes' own files are not used, because data={self.config.data.name}. To use "
                "them, set data=file or data=text."
            )
        name = context.node_config.get("name") if self.own_file else None
        return Description(
            client=index,
            clients=len(data.clients),
            name=str(name or data.clients[index]),
            version=fedlab.__version__,
            settings=settings_checksum(self.config),
            fingerprint=data.fingerprint(),
            own_file=self.own_file,
            sizes={split: int(sizes[index]) for split, sizes in data.sizes.items()},
            input_shape=data.input_shape,
            classes=data.classes,
            # A table's extremes are somebody's own values.
            value_range=(0, 0) if self.own_file and data.profile else data.value_range(),
            partition=data.partition,
            notes=notes,
            idle_keys=data.idle_keys,
            profile=data.profile,
            from_images=data.from_images,
        )

    def _keep_model(
        self, folder: Path, index: int, server_round: int, received: Broadcast, state: Tensors
    ) -> RecordDict:
        setup = self.client.setup
        weights = received.shared | (self.client.personal_weights(state) or {})
        about = {"format": FORMAT, "round": server_round, "classes": setup.classes, "client": index}
        state_dict = setup.architecture_of(index).state_dict(weights)
        atomic.write(folder / "model.safetensors", serialise(state_dict, about))
        nothing = {"num-examples": setup.like.new_zeros(1)}
        return codec.write_reply(Replies(np.array([index]), scalars=nothing))


def node_for(settings: dict[str, Any], keys: list[str], header: Any, context: Context) -> Node:
    """The node that a saved config and further keys describe, on this machine."""
    if "client" in header:
        return _load(json.dumps(settings), (*keys, "engine=messages"), None, None)
    place = (
        _whole_number(context, "partition-id"),
        _whole_number(context, "num-partitions"),
        str(context.node_config.get("data-path", "")),
    )
    device = [f"device={name}"] if (name := context.node_config.get("device")) else []
    return _load(
        json.dumps(settings), (*keys, *device, "engine=deploy"), place, header.get("terms")
    )


@lru_cache(maxsize=1)  # a simulation's process answers many messages
def _load(
    settings: str, keys: tuple[str, ...], place: tuple[int, int, str] | None, terms: str | None
) -> Node:
    config = compose(keys, json.loads(settings))
    check_device(config.device)
    if place is None:
        return Node(config, load_data(config))
    index, count, path = place
    if config.clients not in (None, count):
        raise InputError(f"clients={config.clients}, but the federation has {count} nodes.")
    if index >= count:
        raise InputError(f"partition-id={index} should be below num-partitions={count}.")
    config = config.model_copy(update={"clients": count})
    if config.data_is_on_nodes and not path:
        raise InputError("This node has no data-path in its node config.")
    if path and config.data.name in ("file", "text") and not config.data_is_on_nodes:
        raise InputError("This node has a data-path of its own. Leave out data.path.")
    own = OwnData(Path(path).expanduser(), index, count) if config.data_is_on_nodes else None
    return Node(config, load_data(config, own), own is not None, terms=terms)


def _whole_number(context: Context, key: str) -> int:
    value = context.node_config.get(key)
    if not isinstance(value, int) or value < 0:
        raise InputError(f"This node's node config needs a whole number for {key}.")
    return value
