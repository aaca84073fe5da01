"""A method's client half as a Flower ClientApp."""

from functools import partial
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedlab.client import Client
from fedlab.data.federated import FederatedData
from fedlab.flower import codec, node_state
from fedlab.stacking.general import PlainNetwork
from fedlab.training.cohort import Cohort


def client_app(client: Client, data: FederatedData) -> ClientApp:
    """Each node is the client that its `partition-id` names, and runs the module as it is."""
    setup, device = client.setup, client.setup.config.device
    networks = [PlainNetwork(each, "one client per message") for each in setup.architectures]

    def answer(task: str, message: Message, context: Context) -> Message:
        config: Any = message.content.config_records["config"]
        ids = np.array([int(context.node_config["partition-id"])])
        network = networks[setup.architecture_ids(ids)[0]]
        cohort = Cohort(ids, config["server-round"], setup.config.seed, data, network)

        node_state.settle(context, config.get("accepted-round"))
        state = node_state.read(context, device) or client.initial_state(network.architecture)
        stacked = {name: value[None].clone() for name, value in state.items()}
        received = codec.read_broadcast(message.content, device)
        replies, new_state = client.answer(task, cohort, received, stacked)
        if new_state:
            node_state.propose(context, {n: v[0] for n, v in new_state.items()}, cohort.round)
        return Message(codec.write_reply(replies), reply_to=message)

    def identify(message: Message, context: Context) -> Message:
        identity = ConfigRecord({"client": int(context.node_config["partition-id"])})
        return Message(RecordDict({"identity": identity}), reply_to=message)

    app = ClientApp()
    app.train()(partial(answer, "train"))
    app.evaluate()(partial(answer, "evaluate"))
    app.query("inspect")(partial(answer, "inspect"))
    app.query("identity")(identify)
    return app
