"""The only module that touches Flower's private API. Its test says when a release moves it."""

from flwr.app import Message
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

SERVER_NODE_ID = 1
CLIENT_RAISED = 2  # Flower's error code for an exception in a ClientApp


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


__all__ = ["CLIENT_RAISED", "SERVER_NODE_ID", "Run", "begin_run", "set_message_id"]
