"""Which node is which client. Node ids can change with a restart, and clients do not."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedlab.config.deciding import settings_checksum
from fedlab.config.schema import Config
from fedlab.data.census import Description
from fedlab.support.errors import InputError, RunError, listing
from fedlab.support.versions import VERSION
from fedlab.wire import node_names, private
from fedlab.wire.courier import answer_in, message_type

log = logging.getLogger(__name__)
POLL_SECONDS = 0.1
# A node that was killed stays listed for a minute, and never answers.
STRAGGLER_SECONDS = 15.0
ASK_AGAIN_SECONDS = 60.0
ASK_THE_OWNER_SECONDS = (2.0, 15.0)  # at first, and at most
WAITING = "It waits until its owner approves the digest"
_MOST_REASONS = 8


class Roster:
    def __init__(self, grid: Grid, config: Config, known: list[Description] | None = None) -> None:
        """`known` are the descriptions with which a run began, if it is being resumed."""
        self.grid, self._config = grid, config
        self.descriptions = dict(enumerate(known or ()))
        self.nodes: dict[int, int] = {}  # by client
        self.problems: dict[int, str] = {}  # by node
        self.waiting: dict[int, str] = {}  # by node: what its owner has yet to approve
        self._is_settled = known is not None
        self._names = node_names.read() if private.is_deployment(grid) else {}
        # The sites of this run, in the order of its clients. Without them, nodes number themselves.
        sites = (
            node_names.in_order(self._names.values()) if known is None else [d.site for d in known]
        )
        self._sites, self._began = sites if self._names and all(sites) else [], time.monotonic()
        self._online: set[int] = set()
        self._replaced: set[int] = set()
        self._asked_at: dict[int, float] = {}
        self._questions: dict[str, int] = {}

    def refresh(self) -> set[int]:
        """The clients that are online. New nodes are asked who they are, without waiting."""
        self._online, now = set(self.grid.get_node_ids()), time.monotonic()
        if self._sites:  # a site that was added later is no part of this run
            if self._online - self._names.keys():
                self._names = node_names.read()
            self._online = {node for node in self._online if self._names.get(node) in self._sites}
        self._asked_at = {node: at for node, at in self._asked_at.items() if node in self._online}
        self.waiting = {node: text for node, text in self.waiting.items() if node in self._online}
        first, most = ASK_THE_OWNER_SECONDS
        for node in sorted(self._online - set(self.nodes.values()) - self._replaced):
            is_held = node in self.waiting and node not in self._questions.values()
            pause = min(most, first + (now - self._began) / 20) if is_held else ASK_AGAIN_SECONDS
            if node not in self._asked_at or now - self._asked_at[node] > pause:
                self._asked_at[node] = now
                about = {"protocol": self._config.protocol, **self.place_of(node)}
                header = RecordDict({"config": ConfigRecord(about)})
                question = Message(header, node, message_type("describe"))
                self._questions |= dict.fromkeys(self.grid.push_messages([question]), node)
        replies = self.grid.pull_messages(list(self._questions)) if self._questions else ()
        # Those who say who they are come first, which narrows down who the others can be.
        for reply in sorted(replies, key=lambda reply: reply.has_error()):
            asked = self._questions.pop(reply.metadata.reply_to_message_id, None)
            if asked is not None and reply.metadata.src_node_id != private.SERVER_NODE_ID:
                self._enrol(asked, reply)
        return {client for client, node in self.nodes.items() if node in self._online}

    @property
    def has_a_gate(self) -> bool:
        return bool(self._names)

    def place_of(self, node: int) -> dict[str, Any]:
        """Return the entry of a header that tells a node its number, and the number of clients."""
        if not self._sites:
            return {}
        return {"place": [self._sites.index(self._names[node]), len(self._sites)]}

    @property
    def expects_news(self) -> bool:
        """Whether some node is online that has not yet said who it is."""
        return bool(self._online - {*self.nodes.values(), *self.problems, *self._replaced})

    def gather(self) -> list[Description]:
        """Waits for every client, as a run must before it begins."""
        patience, start, complete_at = self._config.deploy.wait, time.monotonic(), None
        shown: list[int] | None = None
        while True:
            self.refresh()
            now, expected = time.monotonic(), [d.clients for d in self.descriptions.values()]
            missing = sorted(set(range(max(expected, default=0))) - set(self.descriptions))
            who = f"the nodes with partition-id {listing(missing)}" if missing else "any node"
            if silent := sorted(self._names[n] for n in self._names.keys() - self.nodes.values()):
                who = f"the node{'s' * (len(silent) > 1)} {listing(silent)}"
            unheard = self._online - {*self.nodes.values(), *self.problems, *self.waiting}
            if len(set(expected)) > 1:
                raise InputError(f"The nodes disagree on num-partitions: {listing(expected)}.")
            if expected and not missing:
                complete_at = complete_at or now
                if not self.expects_news or now - complete_at > STRAGGLER_SECONDS:
                    self._is_settled = True
                    return [self.descriptions[client] for client in range(len(expected))]
            elif self.problems and (not unheard or now - start > patience):
                raise InputError(self._explain())
            elif self.waiting:  # for a person, so there is no limit
                start = now
            elif now - start > patience:
                raise RunError(f"No answer from {who} within deploy.wait={patience:g} seconds.")
            elif now - start > STRAGGLER_SECONDS and not self.expects_news and shown != missing:
                shown = missing
                log.warning("Waiting for %s.", who)
            time.sleep(POLL_SECONDS)

    def _enrol(self, node: int, reply: Message) -> None:
        before = self.waiting.pop(node, None)
        try:
            self._admit(node, reply, before)
        finally:
            if self.has_a_gate and (before or self.waiting):
                node_names.tell_waiting(self.grid.run.run_id, self.waiting.values())

    def _admit(self, node: int, reply: Message, waited_for: str | None) -> None:
        try:
            description = self._read(reply)
            place = [description.client, description.clients]
            if self.place_of(node).get("place", place) != place:
                raise InputError(f"{description.name} takes another place than it was given")
        except InputError as error:
            problem = self._with_a_name(node, str(error))
            if problem.partition(": ")[2].startswith(WAITING):
                self.waiting[node] = problem
                if problem != waited_for:
                    log.warning("%s. On that site: fedlab federation review DIR", problem)
                return
            if self._is_settled and self.problems.get(node) != problem:
                log.warning("A node cannot take part: %s.", problem)
            self.problems[node] = problem
            return
        client = description.client
        if (earlier := self.nodes.get(client, node)) != node:
            if not self._is_settled:
                raise InputError(f"Two nodes have partition-id={client}. Each needs its own.")
            log.warning("The client %s is back, on a new node.", description.name)
            self._replaced.add(earlier)
        if waited_for:
            log.info("%s has approved.", description.site)
        self.problems.pop(node, None)
        self.nodes[client] = node
        self.descriptions.setdefault(client, description)

    def _with_a_name(self, node: int, problem: str) -> str:
        """Our own reasons begin with the node's name. Those of Flower's making do not."""
        unheard = [d.name for client, d in self.descriptions.items() if client not in self.nodes]
        names = [self._names[node]] if node in self._names else unheard
        known = (*names, *(description.name for description in self.descriptions.values()))
        if not names or problem.startswith(tuple(n + mark for n in known for mark in ": ")):
            return problem
        return f"{' or '.join(names)}: {problem}"

    def _read(self, reply: Message) -> Description:
        if isinstance(answer := answer_in(reply), str):
            raise InputError(answer)
        try:
            found = Description.model_validate_json(str(answer["description"]["json"]))
        except (KeyError, ValueError):
            raise InputError("its description cannot be read; it may run another fedlab") from None
        if found.client >= found.clients:
            raise InputError(f"{found.name} has a partition-id beyond num-partitions")
        if found.version != VERSION:
            raise InputError(f"{found.name} runs fedlab {found.version}, and the server {VERSION}")
        if settings_checksum(self._config) not in found.settings.split():
            raise InputError(f"{found.name} was given other keys than the server")
        earlier = self.descriptions.get(found.client)
        if self._is_settled and (earlier is None or not found.may_hold_the_data_of(earlier)):
            raise InputError(f"{found.name} has other data than when the run began")
        return found

    def _explain(self) -> str:
        reasons = by_reason(problem.partition(": ")[::2] for problem in self.problems.values())
        return f"{len(self.problems)} of {len(self._online)} nodes cannot take part. {reasons}"


def by_reason(problems: Iterable[tuple[str, str]]) -> str:
    """Return a sentence for each reason, after the names of the nodes that gave it."""
    names = defaultdict(list)
    for name, reason in sorted(set(problems)):
        names[reason].append(name)
    found = [listing(own) + f": {reason}" * bool(reason) for reason, own in names.items()]
    return " ".join(f"{each}." for each in found[:_MOST_REASONS])
