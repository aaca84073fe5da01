"""The messages that a node answers. Torch loads only for those that need it."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedlab.errors import InputError, describe
from fedlab.flower import private
from fedlab.flower.folding import FOLDED, fold, unfold

if TYPE_CHECKING:
    from fedlab.flower.node import Node

log = logging.getLogger(__name__)
FindNode = Callable[[RecordDict, Context], "Node"]


def message_type(task: str) -> str:
    return task if task in ("train", "evaluate") else f"query.{task}"


def serving(find_node: FindNode, mods: Sequence[Any] = ()) -> ClientApp:
    app = ClientApp(mods=list(mods))
    app.train()(partial(_answer, find_node, "train"))
    app.evaluate()(partial(_answer, find_node, "evaluate"))
    for task in ("describe", "inspect", "keep", "warm"):
        app.query(task)(partial(_answer, find_node, task))
    app.query("ping")(_ping)
    return app


def _answer(find_node: FindNode, task: str, message: Message, context: Context) -> Message:
    from fedlab.workers import single_threaded_operators

    try:
        content = unfold(message.content)
        with single_threaded_operators():
            reply = find_node(content, context).answer(task, content, context)
        return Message(fold(reply) if FOLDED in message.content else reply, reply_to=message)
    except Exception as error:
        log.debug("A client raised", exc_info=True)
        if not logging.getLogger("fedlab").hasHandlers():  # on a node of its own
            log.exception("The %s task failed", task)
        reason = str(error) if isinstance(error, InputError) else describe(error)
        return Message(Error(private.CLIENT_RAISED, reason), reply_to=message)


def _ping(message: Message, context: Context) -> Message:
    return Message(RecordDict(), reply_to=message)
