"""Graphs as text, and the way back from a prompt to the tokens of each node's edges."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

from centralized.language import LanguageModel
from centralized.language.loading import Tokens
from fedlab.support import extras
from fedlab.support.errors import InputError

Span = tuple[int, int]  # its first position, and the one after its last
_NODE = r"(?:(?!->)[^(),\n])+"
_EDGE = re.compile(rf"\(({_NODE})(?:,|->){_NODE}(?:,[^()\n]*)?\)")  # perhaps with a weight


def serialize(edges: Iterable[Any], directed: bool = False) -> str:
    """Write edges as (u, v) or (u->v), stably sorted by source. networkx's `edges` work too."""
    pairs = []
    for edge in edges:
        pair = edge.tolist() if hasattr(edge, "tolist") else edge
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError(f"An edge should be a pair of nodes, not {edge!r}.")
        if not all(re.fullmatch(_NODE, str(node)) for node in pair):
            raise InputError(f"A node's name cannot hold a bracket, a comma or an arrow: {edge!r}.")
        pairs.append(pair)
    if not pairs:
        raise InputError("The graph has no edge.")
    pairs.sort(key=lambda p: (0, int(p[0]), "") if str(p[0]).isdecimal() else (1, 0, str(p[0])))
    return " ".join(f"({u}->{v})" if directed else f"({u}, {v})" for u, v in pairs)


def serialize_molecule(smiles: str) -> str:
    """Write heavy atoms as [index, atomic number], and bonds as edges without bond orders."""
    extras.require("rdkit")
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(str(smiles).strip())
    if molecule is None or not molecule.GetNumBonds():
        raise InputError(f"{smiles!r} is not the SMILES of a molecule with bonds.")
    atoms = " ".join(f"[{atom.GetIdx()}, {atom.GetAtomicNum()}]" for atom in molecule.GetAtoms())
    bonds = sorted(sorted((b.GetBeginAtomIdx(), b.GetEndAtomIdx())) for b in molecule.GetBonds())
    return f"Atoms, as [index, atomic number]: {atoms}\nBonds: {serialize(bonds)}"


def character_spans(text: str) -> list[Span]:
    """Return the span of each source node's edges, within the text's longest list of edges."""
    lists: list[list[re.Match[str]]] = []
    for edge in _EDGE.finditer(text):
        if lists and not text[lists[-1][-1].end() : edge.start()].strip(" ,;\n"):
            lists[-1].append(edge)
        else:
            lists.append([edge])
    longest = max(lists, key=len) if lists else []
    by_source = itertools.groupby(longest, lambda edge: edge[1].strip())
    groups = [list(edges) for _, edges in by_source]
    return [(edges[0].start(), edges[-1].end()) for edges in groups]


def token_spans(model: LanguageModel, text: str) -> tuple[Tokens, list[Span]]:
    """Return the tokens and each source node's span. A token in two spans goes to the earlier."""
    found = model.tokenizer(
        text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    if "offset_mapping" not in found:
        raise InputError("Calibration needs a fast tokenizer, which knows its tokens' places.")
    tokens, spans = model.encode(text), character_spans(text)
    if not spans:
        return tokens, []
    opening, offsets = len(tokens) - len(found["input_ids"]), found["offset_mapping"]
    first = sum(end <= spans[0][0] for _, end in offsets)
    ends = [opening + sum(start < end for start, _ in offsets) for _, end in spans]
    return tokens, [(a, b) for a, b in itertools.pairwise([opening + first, *ends]) if a < b]
