"""RFL's server on a table: it pools the clients' proposals and their counts, and selects rules.

A client proposes once, and counts each candidate once. With q a candidate's rate in a class and r
its rate in all others, each class keeps its best by q log(q / r). Once every client has those
rules, the rounds send nothing.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest
from typing import Literal

import torch
from torch import Tensor

from centralized.rfl.column_options import RATE_STEPS, ColumnOptions
from centralized.rfl.conditions import ALWAYS, Conditions, kind_of
from fedlab.core.memory import require_memory
from fedlab.core.screening import Refused
from fedlab.methods import (
    Broadcast,
    Clients,
    Findings,
    InputError,
    Inspect,
    Metrics,
    Ragged,
    Replies,
    Setup,
    Strategy,
    Tensors,
    require_layout,
)
from strategies.rfl_columns_export import describe_rules

__all__ = ["ColumnRules"]

_FEWEST_PROPOSALS, _CONSIDERED = 16, 16  # for each client, and for each rule that a class keeps


class ColumnRules(Strategy):
    class Options(ColumnOptions):
        ablation: Literal["none", "random_rules", "no_gating", "permuted"] = "none"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.profile is not None
        self.conditions, keys = Conditions(setup.profile, setup.like), self.options
        if keys.ablation == "no_gating":
            raise InputError("method.ablation=no_gating is for method.form=features.")
        clients, classes = len(setup.clients), len(setup.classes)
        require_memory(40 * keys.candidates * classes, f"method.candidates={keys.candidates}")
        whole = setup.like.new_zeros((), dtype=torch.int32)
        self.state = {
            "candidates": whole.new_full((keys.candidates, keys.length), ALWAYS),
            "fired": whole.new_zeros(classes, keys.candidates),  # twice the ranges' middles
            "rows": whole.new_zeros(classes, keys.candidates),  # behind those
            "selected": whole.new_full((min(keys.kept * classes, keys.candidates), 2), -1),
            "version": whole.clone(),  # of the selection and its rates
            "counted": whole.new_full((clients,), -1),  # candidates; -1 until it has proposed
            "received": whole.new_zeros(clients),  # the version
        }

    @property
    def candidates(self) -> Tensor:
        return self.state["candidates"][self.state["candidates"][:, 0] != ALWAYS]

    def selection(self) -> Tensors:
        """Return the selected rules, best first, with their classes and their rates in all."""
        index, classes = self.state["selected"][self.state["selected"][:, 0] >= 0].T
        rates = (self._rates()[0][:, index] * RATE_STEPS).round().T.to(torch.uint8)
        if self.options.ablation == "permuted":  # each class gets another's
            rates = rates.roll(1, 1)
        return {"rules": self.candidates[index], "classes": classes, "rates": rates}

    def broadcast(self, clients: Clients) -> Broadcast:
        state, pool = self.state, self.candidates
        is_behind = state["received"] < state["version"]
        if self._is_settled():
            return Broadcast()
        counted, wanted = state["counted"][clients].tolist(), pool.new_tensor([self._wanted()])
        sent = {
            "wanted": [wanted[: count < 0] for count in counted],
            "candidates": [pool[max(count, 0) :] for count in counted],
        }
        for name, rows in self.selection().items():
            sent[name] = [rows if behind else rows[:0] for behind in is_behind[clients].tolist()]
        return Broadcast(personal={name: Ragged.of(rows) for name, rows in sent.items()})

    def screen(self, replies: Replies) -> None:
        if self._is_settled():
            require_layout(replies.ragged, {})
            return
        rule, classes = self.state["candidates"][0], len(self.setup.classes)
        require_layout(replies.ragged, {"proposals": rule, "sizes": rule[0], "counts": rule[0]})
        for client, own in _by_client([replies]):
            counted, sizes = int(self.state["counted"][client]), own["sizes"]
            if len(own["proposals"]) > self._wanted() * (counted < 0):
                raise Refused("it proposes more rules than were asked for")
            if not self.conditions.exist(own["proposals"]):
                raise Refused("it proposes an unknown condition")
            most = 2 * sizes[sizes > 0].repeat_interleave(len(self.candidates) - max(counted, 0))
            if (len(sizes), len(own["counts"])) != (classes, len(most)):
                raise Refused("not one count for each rule and class")
            fits = sizes.min() >= 0 and sizes.sum() <= self.setup.sizes["train"][client]
            if not fits or ((own["counts"] < 0) | (own["counts"] > most)).any():
                raise Refused("it counts more rows than it has, or fewer than none")

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        answers, state, size = _by_client(list(replies)), self.state, len(self.candidates)
        before = state["rows"].clone()
        for client, own in answers:
            new, held = slice(max(int(state["counted"][client]), 0), size), own["sizes"] > 0
            state["fired"][held, new] += own["counts"].view(int(held.sum()), size - new.start)
            state["rows"][:, new] += own["sizes"][:, None]
            state["counted"][client], state["received"][client] = size, state["version"]
        # The clients take turns, so that a full pool holds some rules of each.
        turns = zip_longest(*(own["proposals"].tolist() for _, own in answers))
        offered = [*self.candidates.tolist(), *(rule for turn in turns for rule in turn if rule)]
        if pool := list(dict.fromkeys(map(tuple, offered)))[: self.options.candidates]:
            state["candidates"][: len(pool)] = state["candidates"].new_tensor(pool)
        if not torch.equal(before, state["rows"]):
            self._select()
        return {"candidates": len(pool), "rules": int((state["selected"][:, 0] >= 0).sum())}

    def findings(self, inspect: Inspect) -> Findings:
        sent = self.selection()
        rules, classes = sent["rules"], sent["classes"]

        def screen(replies: Replies) -> None:
            require_layout(replies.ragged, {"counts": torch.zeros(5, dtype=torch.int64)})
            if (replies.ragged["counts"].counts != len(rules)).any():
                raise Refused("not one row of counts for each rule")

        replies = inspect(lambda _: Broadcast({"rules": rules, "classes": classes}), screen)
        counts = (own["counts"] for stack in replies for _, own in _by_client([stack]))
        texts = [self.conditions.text(rule) for rule in rules.tolist()]
        voters = (self.state["received"] > 0).tolist()
        return describe_rules(self.setup, texts, classes.tolist(), counts, voters)

    def _is_settled(self) -> bool:
        """Return whether every client has counted all candidates, and has the latest rules."""
        state = self.state
        is_due = (state["received"] < state["version"]) | (state["counted"] < len(self.candidates))
        return not is_due[self.setup.participants].any()

    def _wanted(self) -> int:
        share = max(_FEWEST_PROPOSALS, self.options.candidates // len(self.setup.participants))
        return min(share, self.options.candidates - len(self.candidates))

    def _rates(self) -> tuple[Tensor, Tensor]:
        """Return each candidate's rate in each class, and in all others.

        Where nobody has counted a class, the first is the rate in all classes.
        """
        fired, rows = self.state["fired"].double() / 2, self.state["rows"].double()
        others = (fired.sum(0) - fired + 0.5) / (rows.sum(0) - rows + 1)
        return ((fired + 0.5) / (rows + 1)).where(rows > 0, others), others

    def _select(self) -> None:
        """A rule speaks for one class, whose rules differ in more than their thresholds."""
        (own, others), keys, rules = self._rates(), self.options, self.candidates.tolist()
        scores = own * (own / others).log()
        if keys.ablation == "random_rules":
            scores = self.rng.uniform(scores.shape, scores)[0] * (self.state["rows"] > 0)
        best, index = (
            v[:, : _CONSIDERED * keys.kept] for v in scores.sort(descending=True, stable=True)
        )
        offers = [
            (-score, rule, label)
            for label, row in enumerate(zip(best.tolist(), index.tolist()))
            for score, rule in zip(*row)
            if score > 0
        ]
        chosen, kinds, kept = dict[int, int](), set[tuple[int, ...]](), Counter[int]()
        for _, rule, label in sorted(offers):
            kind = (label, *map(kind_of, rules[rule]))
            if rule not in chosen and kind not in kinds and kept[label] < keys.kept:
                chosen[rule], kept[label] = label, kept[label] + 1
                kinds.add(kind)
        selected = self.state["selected"].fill_(-1)
        selected[: len(chosen)] = selected.new_tensor(list(chosen.items())).view(-1, 2)
        self.state["version"] += bool(chosen)


def _by_client(stacks: list[Replies]) -> list[tuple[int, Tensors]]:
    """Return each client's own rows, in the order of the clients."""
    found = []
    for stack in (stack for stack in stacks if stack.ragged):
        parts = {name: rows.split() for name, rows in stack.ragged.items()}
        for place, client in enumerate(stack.clients.tolist()):
            found.append((client, {name: rows[place] for name, rows in parts.items()}))
    return sorted(found, key=lambda entry: entry[0])
