"""The messages that a node answers. Torch loads only for those that need it."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedlab.support.errors import InputError, describe
from fedlab.wire import private
from fedlab.wire.folding import FOLDED, fold, unfold

log = logging.getLogger(__name__)
# For what may quote a node's data. It is outside the logger "fedlab", whose records go to a run.
own_log = logging.getLogger("fedlab_node")
Respond = Callable[[str, RecordDict, Context], RecordDict]  # by the kind of request and its content


def serving(respond: Respond, mods: Sequence[Any] = ()) -> ClientApp:
    app = ClientApp(mods=list(mods))
    app.train()(partial(_answer, respond, "train"))
    app.evaluate()(partial(_answer, respond, "evaluate"))
    for kind in ("describe", "agree", "inspect", "keep", "secure"):
        app.query(kind)(partial(_answer, respond, kind))
    app.query("ping")(_ping)
    return app


def _answer(respond: Respond, kind: str, message: Message, context: Context) -> Message:
    from fedlab.core.workers import repeatable_arithmetic
    from fedlab.nodes.abandoning import while_wanted

    def work() -> RecordDict:
        content = unfold(message.content)
        with repeatable_arithmetic():
            return respond(kind, content, context)

    try:
        reply = while_wanted(work, message, context)
        return Message(fold(reply) if FOLDED in message.content else reply, reply_to=message)
    except Exception as error:
        reason = _reason_for(error, kind, context)
        if kind == "describe" and (name := context.node_config.get("name")):
            reason = f"{name}: {reason}"  # the server does not know yet who this is
        return Message(Error(private.CLIENT_RAISED, reason), reply_to=message)


def _reason_for(error: Exception, kind: str, context: Context) -> str:
    """Log an error, and return as much of it as may leave the node."""
    from fedlab.nodes.redaction import told_error

    if context.node_config.get("data-path"):
        trace = None if isinstance(error, InputError) else error
        own_log.error("The %s task failed: %s", kind, error, exc_info=trace)
        return told_error(error)
    log.debug("A client raised", exc_info=error)
    if not logging.getLogger("fedlab").hasHandlers():  # on a node of its own
        log.error("The %s task failed", kind, exc_info=error)
    return str(error) if isinstance(error, InputError) else describe(error)


def _ping(message: Message, context: Context) -> Message:
    return Message(RecordDict(), reply_to=message)
