"""Yes-or-no questions about graphs: random ones, the user's own, or molecules."""

import json
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from centralized.slash import serialize, serialize_molecule
from experiments.recipes.slash import identity
from fedlab.composing.recipes import OwnFile
from fedlab.config.schema import Count, Encoding, Section
from fedlab.readers.records import TRUTHS, read_records, texts_in, truths_in
from fedlab.readers.tables.grids import Grid, plain
from fedlab.support import extras
from fedlab.support.errors import InputError, listing

_NODES, _ASKED = 12, 2  # of each task and answer, about each graph


class DataKeys(Section):
    path: OwnFile = None
    graphs: Count = 40  # or the most that are taken from the file
    label: str | None = None
    question: str | None = None
    directed: bool = False
    sheet: str | None = None
    encoding: Encoding = None


@dataclass(frozen=True)
class Question:
    graph: str
    text: str
    is_true: bool
    task: str = ""
    row: int | None = None  # in the user's file
    graph_key: Hashable = None  # shared by the questions that stay on one side of the split

    @property
    def prompt(self) -> str:
        return f"{self.graph}\n{self.text} Answer Yes or No."


def _graph_text(edges: Any, directed: bool) -> str:
    kind = "a directed" if directed else "an undirected"
    return f"Here are the edges of {kind} graph: {serialize(edges, directed)}"


def random_graph(rng: np.random.Generator) -> list[Question]:
    """Two components of six nodes, with each edge listed from both ends.

    Both tasks are balanced in every graph. A No to an edge names two nodes of one component, and a
    Yes to a path two that share no edge, so neither task answers the other.
    """
    while True:
        side = rng.permutation(_NODES) % 2
        upper = np.triu((side[:, None] == side) & (rng.random((_NODES, _NODES)) < 0.6), 1)
        linked, together = upper | upper.T, np.triu(side[:, None] == side, 1)
        if connected_components(linked)[0] == 2 and (together & ~linked).sum() >= _ASKED:
            break
    edges, questions = np.argwhere(linked), []
    graph, key = _graph_text(edges, False), identity.of_edges(edges, False)
    for task, is_true, pairs in (
        ("edge", True, upper),
        ("edge", False, together & ~linked),
        ("path", True, together & ~linked),
        ("path", False, np.triu(side[:, None] != side)),
    ):
        for u, v in rng.choice(np.argwhere(pairs), _ASKED, replace=False):
            link = "an edge" if task == "edge" else "a path"
            text = f"Is there {link} between node {u} and node {v}?"
            questions.append(Question(graph, text, is_true, task, graph_key=key))
    return questions


def read_graphs(
    keys: DataKeys, rng: np.random.Generator, notes: list[str], protocol: int = 2
) -> list[list[Question]]:
    """Return the questions about each graph, with the graphs in random order.

    Graphs that differ only in the names of their nodes or the order of their edges are one.
    """
    if not keys.path:
        drawn = [random_graph(rng) for _ in range(keys.graphs)]
        return drawn if protocol == 1 else _by_graph(q for each in drawn for q in each)
    grid = read_records(Path(keys.path), ("edges", "smiles"), keys.sheet, keys.encoding)
    notes += grid.notes
    others = [name for name in grid.columns if name not in ("edges", "smiles", "question")]
    binary = [name for name in others if {*map(plain, grid.columns[name])} <= TRUTHS.keys()]
    labels = [keys.label] if keys.label else ["answer", "label", *binary * (len(binary) == 1)]
    if not keys.label and not set(labels) & set(others):
        raise InputError(f"Name the answers' column with data.label: one of {listing(others)}.")
    if not keys.question and "question" not in grid.columns:
        raise InputError(f"{grid.path} has no column question. Give one for all as data.question.")
    truths = truths_in(grid, *labels)
    texts = [keys.question] * len(truths) if keys.question else texts_in(grid, "question")
    is_molecules = "smiles" in grid.columns
    graphs = (
        _molecules(grid, notes, protocol) if is_molecules else _edge_lists(grid, keys, protocol)
    )
    groups = _by_graph(
        Question(graph, texts[index], truths[index], row=grid.rows[index], graph_key=key)
        for index, (key, graph) in graphs.items()
    )
    if len(groups) < (spellings := len({graph for _, graph in graphs.values()})):
        notes.append(
            f"The file writes {len(groups):,} graphs in {spellings:,} ways. All rows of a graph "
            "stay on one side of the split."
        )
    if len(groups) > keys.graphs:
        notes.append(f"{keys.graphs} of the {len(groups):,} graphs are drawn: see data.graphs.")
    return [groups[index] for index in rng.permutation(len(groups))[: keys.graphs]]


def _by_graph(questions: Iterable[Question]) -> list[list[Question]]:
    groups: dict[Hashable, list[Question]] = {}
    for question in questions:
        groups.setdefault(question.graph_key, []).append(question)
    return list(groups.values())


def _molecules(grid: Grid, notes: list[str], protocol: int) -> dict[int, tuple[Hashable, str]]:
    extras.require("rdkit")
    found, faulty = dict[int, tuple[Hashable, str]](), []
    for index, smiles in enumerate(grid.columns["smiles"]):
        try:
            text = f"Here is a molecule. {serialize_molecule(smiles)}"
            found[index] = text if protocol == 1 else identity.of_molecule(smiles), text
        except InputError:
            faulty.append(grid.rows[index])
    if not found:
        raise InputError(f"{grid.path}: no row of the column smiles holds a molecule with bonds.")
    if faulty:
        notes.append(f"Rows {listing(faulty)} hold no molecule with bonds, and are left out.")
    return found


def _edge_lists(grid: Grid, keys: DataKeys, protocol: int) -> dict[int, tuple[Hashable, str]]:
    """Return the key and the text of each row's graph."""
    found: dict[int, tuple[Hashable, str]] = {}
    for index, cell in enumerate(grid.columns[plain("edges")]):
        try:
            brackets = str.maketrans("()'", '[]"')  # as Python prints them
            edges = json.loads(cell.translate(brackets)) if isinstance(cell, str) else cell
            text, pair = _graph_text(edges, keys.directed), tuple if keys.directed else frozenset
            named = frozenset(pair(map(str, edge)) for edge in edges)
            found[index] = named if protocol == 1 else identity.of_edges(edges, keys.directed), text
        except (ValueError, TypeError) as error:
            cause = error if isinstance(error, InputError) else "It should be like [[0,1],[1,2]]."
            raise InputError(f"{grid.at(index, 'edges')}: {cause}") from None
    return found
