"""Nodes with their own files and disks, and a network between them that can go wrong."""

import itertools
import shutil
from collections import defaultdict, deque
from copy import deepcopy
from pathlib import Path

import numpy as np
from flwr.app import Context, Error, Message, RecordDict
from safetensors.torch import load_file

from fedlab.composing.federated import compose
from fedlab.deploy.guard.bundles import approve_ahead
from fedlab.deploy.server import execute
from fedlab.flower import client_app
from fedlab.nodes.app_folder import app_files, bundle_of
from fedlab.nodes.sites import sites_in
from fedlab.report.display import Display
from fedlab.runs.checkpoints import Checkpoints
from fedlab.wire import private
from fedlab.wire.grid import InProcessGrid
from tests.helpers import METHODS, OTHER_METHODS, blobs, gap, rows_of

OWN_METHOD = Path(__file__).parents[1] / "examples" / "own_method.py"
NAMES = ("basel", "geneva", "zurich")
# Of owners who hold nothing back, so that tiny files give the result of a simulation.
OPEN = {"min-rows": 1, "share-expert": True}


def own_files(kind="classes", folder="data"):
    """Writes a file for each node, and returns keys that give a simulation the same data."""
    Path(folder).mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    if kind == "text":
        for name, letters in zip(NAMES, ("abcd ", "cdef ", "WXYZ ")):
            Path(folder, f"{name}.npz").write_text("".join(rng.choice(list(letters), 1000)))
        return [f"data.path={folder}"]
    arrays = blobs([30, 9, 21], classes=4)
    x, y, client = arrays["x"], np.array([1, 2, 10, 30])[arrays["y"]], arrays["client"]
    y[client == 1] = 10  # a node with one class, whose label sorts elsewhere as text
    if kind == "values":
        x = rng.standard_normal(x.shape)
        y = x[:, 0] * client + x[:, 1]
    mixed = rng.permutation(len(y))
    x, y, client = x[mixed], y[mixed], client[mixed]
    for index, name in enumerate(NAMES):
        np.savez(Path(folder, name), x=x[client == index], y=y[client == index])
    np.savez(f"{folder}-all", x=x, y=y, client=np.array(NAMES)[client])
    return [f"data.path={folder}-all.npz"]


def hold_nothing_back(federation):
    for site in sites_in(federation)[1:]:
        (site.folder / "policy.yaml").write_text("min_rows: 1\nshare_expert: true\n")


def bundle_for(*keys):
    return bundle_of(app_files(compose([*keys, "engine=deploy"])))


def approve(nodes, *keys):
    """Does what each node's owner would, once a run with these keys had asked."""
    approve_ahead(nodes, bundle_for(*keys))


def require_same_run(first, second, personal=None):
    """`personal` gives the second run's file for each client, if it is not in its folder."""
    ours, theirs = rows_of(first), rows_of(second)
    assert [row.keys() for row in ours] == [row.keys() for row in theirs]
    assert max(abs(a[key] - b[key]) for a, b in zip(ours, theirs) for key in a) < 1e-8
    kept = ("model/", "server/")
    checkpoints = [Checkpoints(Path(run)).latest() for run in (first, second)]
    servers = [{n: v for n, v in c.tensors.items() if n.startswith(kept)} for c in checkpoints if c]
    if Path(second, "deployment.json").exists() and "epsilon" in ours[0]:
        assert checkpoints[1] is None  # a private run's stays on the server
    elif servers[0]:
        assert gap(*({n: v for n, v in each.items() if v.numel()} for each in servers)) < 1e-8
    for file in Path(first).rglob("*.safetensors"):
        other = Path(second, file.relative_to(first))
        if personal and file.stem.startswith("client-"):
            assert not other.exists()
            other = personal(int(file.stem.removeprefix("client-")))
        if file.parent.name != "checkpoint":
            assert gap(load_file(file), load_file(other)) < 1e-8


class Network(InProcessGrid):
    """As with a SuperLink: a node takes its messages in order, and remembers nothing in memory.

    `on_message(name, message)` may return "lose", "lose reply" or "hold", and `on_reply` a content.
    With `guarded`, the nodes' owners have changed no default.
    """

    folder = "served"

    def __init__(self, *keys, guarded=False):
        super().__init__(None, 0)
        self.keys, self.app = keys, client_app(*keys)
        self.on_message, self.on_reply = lambda *_: None, lambda _, __, content: content
        self._ids = itertools.count(100)
        self.ids, self.offline = {name: next(self._ids) for name in NAMES}, set()
        self.queues, self.sent = defaultdict(deque), {}
        self.configs = {
            name: {
                "partition-id": index,
                "num-partitions": len(NAMES),
                "name": name,
                "data-path": f"data/{name}.npz",
                "state-dir": f"disks/{name}",
                **({} if guarded else OPEN),
            }
            for index, name in enumerate(NAMES)
        }

    def run_on_server(self, *more):
        config = compose([*self.keys, *more, "engine=deploy"])
        self.queues.clear()
        return execute(config, self, Path(self.folder), Display(quiet=True))

    def model_of(self, client):
        return Path("disks", NAMES[client], "served", f"client-{client}", "model.safetensors")

    def restart_with_a_new_id(self, name):
        self.ids[name] = next(self._ids)

    def wipe(self, name):
        shutil.rmtree(Path("disks", name))

    def get_node_ids(self):
        return [node for name, node in self.ids.items() if name not in self.offline]

    def push_messages(self, messages):
        for message in messages:
            private.set_message_id(message, str(next(self._ids)))
            self.queues[message.metadata.dst_node_id].append(message)
            self.sent[message.metadata.message_id] = message
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        for name in reversed(self.ids):
            if name not in self.offline:
                self._work(name)
        for id in set(message_ids) - set(self._replies):
            if self.sent[id].metadata.dst_node_id not in self.get_node_ids():
                self._replies[id] = Message(Error(5, "Node Unavailable"), reply_to=self.sent[id])
                self._replies[id].metadata.__dict__["_src_node_id"] = private.SERVER_NODE_ID
        return super().pull_messages(message_ids)

    def _work(self, name):
        queue = self.queues[self.ids[name]]
        while queue and (fate := self.on_message(name, queue[0])) != "hold":
            message = queue.popleft()
            if fate == "lose":
                return
            context = Context(1, self.ids[name], self.configs[name], RecordDict(), {})
            reply = self.app(deepcopy(message), context)
            if fate == "lose reply":
                return
            if reply.has_content():
                reply.content = self.on_reply(name, message, reply.content)
            self._replies[message.metadata.message_id] = reply


def is_training(message, server_round):
    return (message.metadata.message_type, message.metadata.group_id) == (
        "train",
        str(server_round),
    )


# The research methods and FedAvg as they are compared across runtimes: the kind of file, and keys.
_ALIKE = ("dtype=float64", "rounds=3")
_CLASSIFIER = ("data=file", "train.batch_size=8", *_ALIKE)
ACROSS_RUNTIMES = {
    **{
        name: ("classes", *METHODS[name], *_CLASSIFIER)
        for name in ("fedavg", "fal", "moreau", "zo")
    },
    "rfl": ("classes", "method=rfl", "model=mixed_mlp", *_CLASSIFIER),
    "own_method_with_pieces": (
        *("classes", "method=custom", f"method.factory={OWN_METHOD}:build", *_CLASSIFIER),
        *("compression=quantise", "privacy=dp", "privacy.seeded=true", "fraction=0.6"),
        f"data.schema={Path(__file__).with_name('nodes_schema.yaml')}",
    ),
    "modular_experts": ("text", *OTHER_METHODS["modular_experts"], "data=text", *_ALIKE),
    "multitask": ("values", "method=multitask", "model.rank=2", "data=file", *_ALIKE),
}
