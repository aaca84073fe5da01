from pathlib import Path

import networkx
import numpy as np
import pytest
from rdkit import Chem

from centralized.slash import calibrate, calibration
from experiments.recipes.slash import identity
from experiments.recipes.slash.questions import DataKeys, read_graphs
from tests.centralized.test_slash import PROMPT
from tests.experiments.recipes.test_pretrained import rows_in, run, write_lines
from tests.pretrained import language_model

pytestmark = pytest.mark.usefixtures("no_drawing")


def reordered(graph, rng):
    names = dict(zip(graph, rng.permutation(100).tolist()))
    return [(names[u], names[v]) for u, v in rng.permutation([*graph.edges]).tolist()]


def test_two_small_graphs_share_a_key_exactly_if_they_are_isomorphic():
    rng = np.random.default_rng(0)
    graphs = [g for g in networkx.graph_atlas_g()[1:209] if not networkx.number_of_isolates(g)]
    keys = [identity.of_edges(graph.edges, False) for graph in graphs]
    assert len(set(keys)) == len(graphs) == 155
    assert keys == [identity.of_edges(reordered(graph, rng), False) for graph in graphs]


@pytest.mark.parametrize("directed", [False, True])
def test_keys_agree_with_networkx_on_regular_and_on_directed_graphs(directed):
    rng = np.random.default_rng(0)
    graphs = [
        networkx.gnm_random_graph(3, 3, n, True)
        if directed
        else networkx.random_regular_graph(3, 10, n)
        for n in range(16)
    ]
    keys = [identity.of_edges(reordered(graph, rng), directed) for graph in graphs]
    for first, second in zip(*np.triu_indices(16, 1)):
        assert (keys[first] == keys[second]) == networkx.is_isomorphic(
            graphs[first], graphs[second]
        )


def test_a_large_graph_is_known_again():
    rng, graph = np.random.default_rng(0), networkx.path_graph(600)
    names = rng.permutation(600)
    assert identity.of_edges(names[[*graph.edges]], False) == identity.of_edges(graph.edges, False)


def test_a_molecule_has_one_key_in_every_spelling():
    assert (
        len({*map(identity.of_molecule, ["CCO", "OCC", "C(O)C", "[2H]OCC", "CC[O-].[Na+]"])}) == 1
    )
    assert len({*map(identity.of_molecule, ["CCO", "COC", "CCN", "C1CO1", "CCCO"])}) == 5
    cocaine = Chem.MolFromSmiles("CN1[C@H]2CC[C@@H]1[C@H]([C@H](C2)OC(=O)c3ccccc3)C(=O)OC")
    spellings = Chem.MolToRandomSmilesVect(cocaine, 20, randomSeed=1)
    assert len({*spellings}) > 10
    assert len({*map(identity.of_molecule, spellings)}) == 1


@pytest.mark.parametrize(("protocol", "sizes"), [(2, [2]), (1, [1, 1])])
def test_a_stored_run_keeps_its_split_and_a_file_its_encoding(protocol, sizes):
    Path("m.csv").write_text("smiles,question,answer\nCCO,\u0414\u0430?,1\nOCC,?,1\n", "cp1251")
    keys = DataKeys(path="m.csv", encoding="cp1251")
    groups = read_graphs(keys, np.random.default_rng(0), [], protocol)
    assert [len(each) for each in groups] == sizes
    assert {q.text for each in groups for q in each} == {"\u0414\u0430?", "?"}


def test_both_spellings_are_tested_or_neither_and_no_question_is_written():
    rows = [
        {"smiles": smiles, "question": "A secret?", "answer": n % 2}
        for n in range(1, 13)
        for smiles in ("C" * n + "O", "O" + "C" * n)
    ]
    keys = ("method.tuning_share=0.5", "method.baselines=false", "method.gammas=0.5")
    folder = run("slash", write_lines("m.jsonl", rows), *keys).folder
    molecules = [(int(row["row"]) - 1) // 2 for row in rows_in(folder / "scores.csv")]
    assert np.unique(molecules, return_counts=True)[1].tolist() == [2] * 6
    assert not any(b"secret" in file.read_bytes() for file in folder.rglob("*.*"))


@pytest.mark.filterwarnings("ignore:None is both", "ignore:This model has hardly")
@pytest.mark.parametrize("best", [0, 0.2, 0.8, 1])
def test_the_search_for_gamma_goes_on_to_its_best(best, monkeypatch):
    tried, sharpen = [], calibration.sharpen
    monkeypatch.setattr(calibration, "sharpen", lambda m, p: tried.append(p.gamma) or sharpen(m, p))
    monkeypatch.setattr(calibration, "balanced_accuracy", lambda *_: -abs(tried[-1] - best))
    labelled = [(PROMPT, "Yes"), (PROMPT + "?", "No")]
    assert calibrate(language_model("llama"), [PROMPT], labelled, gammas=[0.4, 0.6]).gamma == best


def test_the_recipes_gamma_is_never_at_an_open_end():
    rows = [{"smiles": "C" * n + "O", "question": "?", "answer": n % 2} for n in range(1, 13)]
    keys = ("method.tuning_share=0.5", "method.baselines=false")
    result = run("slash", write_lines("m.jsonl", rows), *keys)
    (table,) = (each for each in result.summary["tables"] if each["title"] == "Tuning")
    tried, gamma = [*map(float, table["columns"][1:])], result.metrics["gamma"]
    assert len(tried) > 2
    assert gamma in (0, 1) or tried[0] < gamma < tried[-1]
