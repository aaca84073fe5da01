"""The only module that touches Flower's private API. Its test says when a release moves it."""

import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.common.constant import (
    SYSTEM_TIME_TOLERANCE,
    TIMESTAMP_HEADER,
    TIMESTAMP_TOLERANCE,
    ErrorCode,
)
from flwr.serverapp import Grid
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives import asymmetric
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

SERVER_NODE_ID = 1
CLIENT_RAISED = 2  # Flower's error code for an exception in a ClientApp
CLIENT_CRASHED = ErrorCode.CLIENT_APP_CRASHED  # its process died, and its node lives
NODE_PULLS, NODE_PUSHES = "/v1/fleet/pull-messages", "/v1/fleet/push-messages"
RUNTIME_CALL = "/v1/runtime/[a-z-]+"
NODE_KEY_HEADER = FLEET_HTTP_PUBLIC_KEY_HEADER
CLIENT_COMMAND = "flwr-clientapp"  # the kind of task, and the process, of a node's message
CLOCK_AHEAD_SECONDS = SYSTEM_TIME_TOLERANCE  # of a node, before the SuperLink refuses it
CLOCK_BEHIND_SECONDS = TIMESTAMP_TOLERANCE + SYSTEM_TIME_TOLERANCE
_SHORT_PAUSE = 0.05  # seconds


def begin_run(run_id: int) -> Run:
    """A `Message` cannot be made until the process has an identity. One it has already stays."""
    for name, value in (("run_id", run_id), ("node_id", SERVER_NODE_ID), ("task_id", run_id)):
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, value)
    return Run.create_empty(TaskIdentity.run_id)


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def flower_home() -> Path:
    from flwr.supercore.utils import get_flwr_home

    return get_flwr_home()


def run_superlink(wrap: Callable[[Any], Any]) -> None:
    """Run `flower-superlink` on this process's arguments, with its ASGI app inside `wrap`."""
    from unittest.mock import patch

    from flwr.superlink import main
    from flwr.superlink.cli.flower_superlink import flower_superlink

    create = main.create_app
    with patch.object(main, "create_app", lambda *given: wrap(create(*given))):
        flower_superlink()


def retry_objects_sooner() -> None:
    """A message is announced before its content is there, and Flower then waits a whole second."""
    from flwr.supercore.inflatable import inflatable_utils as pulling

    for function in (pulling.pull_objects, pulling.pull_and_inflate_object_from_tree):
        function.__kwdefaults__ = (function.__kwdefaults__ or {}) | {
            "initial_backoff": _SHORT_PAUSE
        }


def run_supernode() -> None:
    """Run `flower-supernode` on this process's arguments, with shorter pauses within a message."""
    from types import SimpleNamespace
    from unittest.mock import patch

    from flwr.supernode import start_client_internal
    from flwr.supernode.cli.flower_supernode import flower_supernode

    retry_objects_sooner()
    clock = SimpleNamespace(sleep=lambda pause: time.sleep(pause if pause > 1 else _SHORT_PAUSE))
    with patch.object(start_client_internal, "time", clock):
        flower_supernode()


class Tasks:
    """A SuperNode's queue of tasks, as a SuperExec takes them."""

    def __init__(self, address: str, secret: bytes) -> None:
        from flwr.supercore.interceptors import SuperExecAuthHttpInterceptor
        from flwr.supercore.runtime import RuntimeHttpClient

        methods = frozenset({"/flwr.proto.Runtime/AcquireTask"})
        signing = SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods=methods)
        self._client = RuntimeHttpClient.from_server_address(address, True, None, [signing])

    def acquire(self) -> str | None:
        """Return the token of a ClientApp's task, if there is one. No other kind is ever taken."""
        import httpx
        from flwr.proto.runtime_pb2 import AcquireTaskRequest

        with suppress(httpx.TransportError):  # the SuperNode is starting, or has ended
            request = AcquireTaskRequest(supported_task_types=[CLIENT_COMMAND])
            return self._client.AcquireTask(request).token or None
        return None

    def close(self) -> None:
        self._client.close()


def run_task(
    address: str, token: str, answer: Callable[[bytes, Message, Context], Message]
) -> None:
    """Do a ClientApp's task as Flower does, but give the run's app to `answer` as bytes.

    The app is neither installed nor imported.
    """
    from unittest.mock import patch

    from flwr.supernode.runtime import run_clientapp as flowers

    bundles: list[bytes] = []

    def app(message: Message, context: Context) -> Message:
        return answer(bundles[0], message, context)

    with (
        patch.object(flowers, "install_from_fab", lambda content, **_: bundles.append(content)),
        patch.object(flowers, "get_load_client_app_fn", lambda **_: lambda *_: app),
    ):
        flowers.run_clientapp(address, token, insecure=True, runtime_dependency_install=False)


def signed_headers(private_key: bytes, at: datetime | None = None) -> dict[str, str]:
    """Return the headers with which a SuperNode signs a request."""
    key, timestamp = _node_key(private_key), (at or datetime.now(UTC)).isoformat()
    public = asymmetric.public_key_to_bytes(key.public_key())
    signature = asymmetric.sign_message(key, timestamp.encode())
    return {
        NODE_KEY_HEADER: b64encode(public).decode(),
        TIMESTAMP_HEADER: timestamp,
        FLEET_HTTP_SIGNATURE_HEADER: b64encode(signature).decode(),
    }


def signer(headers: Mapping[str, str], keys: Container[bytes]) -> tuple[bytes, float] | None:
    """Return which of `keys` signed a request, and by how many seconds its clock is ahead."""
    with suppress(KeyError, ValueError, TypeError):
        key, timestamp = b64decode(headers[NODE_KEY_HEADER]), headers[TIMESTAMP_HEADER]
        signature = b64decode(headers[FLEET_HTTP_SIGNATURE_HEADER])
        if key in keys and asymmetric.verify_signature(
            asymmetric.bytes_to_public_key(key), timestamp.encode(), signature
        ):
            return key, (datetime.fromisoformat(timestamp) - datetime.now(UTC)).total_seconds()
    return None


def run_has_ended(address: str, authority: bytes, private_key: bytes, context: Context) -> bool:
    """Ask a SuperLink as a node. It refuses to tell of a run that is over, or that it forgot."""
    import httpx
    from flwr.proto.node_pb2 import Node
    from flwr.proto.run_pb2 import GetRunRequest
    from flwr.supernode.fleet_http_client import FleetHttpClient
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

    key = _node_key(private_key)
    signing = NodeAuthHttpInterceptor(key, key.public_key())
    try:
        with FleetHttpClient.from_server_address(address, False, authority, [signing]) as fleet:
            fleet.GetRun(GetRunRequest(node=Node(node_id=context.node_id), run_id=context.run_id))
    except httpx.HTTPStatusError as error:
        return error.response.is_client_error
    except httpx.TransportError:  # the network may heal in time for the reply
        pass
    return False


def _node_key(private_key: bytes) -> Any:
    from cryptography.hazmat.primitives.serialization import load_ssh_private_key

    return load_ssh_private_key(private_key, None)


def is_deployment(grid: Grid) -> bool:
    from flwr.superlink.grid.http_grid import HttpGrid

    return isinstance(grid, HttpGrid)


def is_ray(grid: Grid) -> bool:
    from flwr.superlink.grid.inmemory_grid import InMemoryGrid

    return isinstance(grid, InMemoryGrid)


def read_app(folder: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """An app's components, and its run config with dotted keys."""
    from flwr.common.config import get_fused_config_from_dir, get_project_config

    components = get_project_config(folder)["tool"]["flwr"]["app"]["components"]
    return components, get_fused_config_from_dir(folder, {})


def parse_run_config(arguments: list[str]) -> dict[str, Any]:
    """Raises ValueError."""
    from flwr.common.config import parse_config_args

    try:
        return parse_config_args(arguments)
    except Exception as error:  # Flower's command line raises many kinds
        raise ValueError(str(error)) from None


def load_app(reference: str, folder: Path) -> Any:
    from flwr.supercore.object_ref import load_app

    return load_app(reference, ImportError, folder)


@contextmanager
def legacy_clients_in_order() -> Iterator[None]:
    """The server behind a `server_fn` calls its clients from threads, in any order."""
    from unittest.mock import patch

    from flwr.server import server

    def in_order(call: Any, client_instructions: Any, max_workers: Any, **more: Any) -> Any:
        results, failures = list[Any](), list[Any]()
        for proxy, instruction in client_instructions:
            try:
                result = call(proxy, instruction, **more)
                (results if result[1].status.code.name == "OK" else failures).append(result)
            except Exception as error:
                failures.append(error)
        return results, failures

    with (
        patch.object(server, "fit_clients", partial(in_order, server.fit_client)),
        patch.object(server, "evaluate_clients", partial(in_order, server.evaluate_client)),
    ):
        yield


def build_bundle(files: dict[str, bytes]) -> bytes:
    from flwr.cli.build import build_fab_from_files

    return build_fab_from_files(files)[0]


def push_log(grid: Any, text: str) -> None:
    """Returns once the SuperLink has it. What a ServerApp prints can be lost when it ends."""
    from flwr.proto.log_pb2 import PushLogsRequest
    from flwr.proto.node_pb2 import Node

    request = PushLogsRequest(node=Node(node_id=0), run_id=grid.run.run_id, logs=[text])
    grid._runtime_client.PushLogs(request)


class Control:
    """A SuperLink's Control API. Its methods raise httpx's errors."""

    def __init__(self, client: Any, federation: str = "") -> None:
        from flwr.proto import control_pb2

        self._client, self._federation, self._requests = client, federation, control_pb2

    @classmethod
    def at(cls, address: str, authority: bytes, headers: dict[str, str]) -> "Control":
        from flwr.supercore.control import ControlHttpClient

        client = ControlHttpClient.from_server_address(address, False, authority, [])
        client._client.headers.update(headers)
        return cls(client)

    @classmethod
    def named(cls, name: str) -> "Control":
        """A connection in Flower's own config.toml, with the login that `flwr login` stored."""
        from flwr.cli.flower_config import read_superlink_connection
        from flwr.cli.utils import init_http_client_from_connection

        connection = read_superlink_connection(name)
        if not connection.address or connection.address.startswith(":local"):
            raise ValueError("it is a local simulation, for which there is engine=ray")
        return cls(init_http_client_from_connection(connection), connection.federation or "")

    def start_run(self, bundle: bytes) -> int:
        import hashlib

        from flwr.proto.fab_pb2 import Fab

        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        request = self._requests.StartRunRequest(fab=fab, federation=self._federation)
        return self._client.StartRun(request).run_id

    def stop_run(self, run: int) -> None:
        self._client.StopRun(self._requests.StopRunRequest(run_id=run))

    def ending_of(self, run: int) -> str | None:
        """How a run ended, or None while it goes on."""
        found = self._client.ListRuns(self._requests.ListRunsRequest(run_id=run)).run_dict[run]
        status = found.status
        return (status.details or status.sub_status) if status.status == "finished" else None

    def log_of(self, run: int) -> Iterator[str]:
        after = 0.0
        for _ in range(2):  # a stream can end without the run's last lines
            request = self._requests.StreamLogsRequest(run_id=run, after_timestamp=after)
            for response in self._client.StreamLogs(request):
                after = response.latest_timestamp
                yield response.log_output

    def nodes(self) -> dict[bytes, tuple[int, str]]:
        """Each registered public key's node id and status."""
        nodes = self._client.ListNodes(self._requests.ListNodesRequest()).nodes_info
        return {n.public_key: (n.node_id, n.status) for n in nodes if n.status != "unregistered"}

    def register(self, public_key: bytes) -> None:
        self._client.RegisterNode(self._requests.RegisterNodeRequest(public_key=public_key))

    def unregister(self, node: int) -> None:
        self._client.UnregisterNode(self._requests.UnregisterNodeRequest(node_id=node))

    def close(self) -> None:
        self._client.close()


__all__ = ["Run"]
