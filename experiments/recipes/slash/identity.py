"""Recognises a graph again, however its nodes are named and its edges are ordered."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

_MOST_PAIRED = 500  # nodes, above which a table of all pairs costs too much
_MOST_ROUNDS = 50


def of_edges(edges: Iterable[Any], directed: bool) -> str:
    """Return a key that isomorphic graphs share."""
    names, ends = np.unique([str(node) for edge in edges for node in edge], return_inverse=True)
    return _key([0] * len(names), ends.reshape(-1, 2), directed)


def of_molecule(smiles: str) -> str:
    """Return a key for the heavy atoms and bonds of the molecule's largest fragment.

    A prompt shows no charges, bond orders or stereochemistry, so these tell no molecules apart.
    The smaller fragments are left out so that a compound and its salts share a key.
    """
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.RemoveAllHs(Chem.MolFromSmiles(str(smiles).strip()), sanitize=False)
    keys = []
    for fragment in Chem.GetMolFrags(molecule, asMols=True, sanitizeFrags=False):
        atoms = [atom.GetAtomicNum() for atom in fragment.GetAtoms()]
        bonds = np.argwhere(Chem.GetAdjacencyMatrix(fragment))
        keys.append((len(atoms), _key(atoms, bonds, directed=False)))
    return max(keys, default=(0, ""))[1]


def _key(labels: Sequence[int], edges: NDArray[Any], directed: bool) -> str:
    """Hash a graph by Weisfeiler-Lehman colour refinement, in which a node sees all the others.

    Each pair of nodes is marked by its distance and its common neighbours, which separates the
    regular graphs that plain refinement cannot. Isomorphic graphs always share a key. The rare
    others that do, such as strongly regular ones, merely stay on one side of the split.
    """
    count = len(labels)
    linked = sparse.csr_matrix((np.ones(len(edges), bool), edges.T), (count, count))
    pairs = (linked if directed else linked + linked.T).astype(np.uint64)
    if count <= _MOST_PAIRED:
        distances = np.minimum(shortest_path(pairs, unweighted=True), count).astype(np.uint64)
        pairs = _mixed(_mixed(_mixed(pairs.toarray()) + distances) + (pairs @ pairs).toarray())
    colours, classes = _mixed(np.array(labels, np.uint64)), 0
    for _ in range(_MOST_ROUNDS):
        if (found := len(np.unique(colours))) == classes:
            break
        classes = found
        colours = _mixed(_mixed(_mixed(colours) + pairs @ colours) + pairs.T @ colours)
    return hashlib.sha256(np.sort(colours).tobytes()).hexdigest()


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble each value as SplitMix64 does, so that a sum of them identifies a multiset."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)
