"""The recipes on pretrained models, with tiny ones in their place."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import fedlab
from centralized.aeca import Detector
from centralized.belief_dynamics import BeliefFit, BeliefGrid
from centralized.language.scoring import answer_log_probs
from centralized.slash import Plan, serialize_molecule, sharpen
from experiments.recipes.aeca import texts as aeca_texts
from experiments.recipes.bg_mcts.pictures import layout
from experiments.recipes.bg_mcts.problems import DataKeys, read_problems
from experiments.recipes.keyvt import questions
from experiments.recipes.keyvt.questions import Question
from experiments.recipes.keyvt.rooms import _COLOURS, room
from experiments.recipes.slash.questions import random_graph
from fedlab.core import saving
from tests.helpers import PRETRAINED
from tests.pretrained import folder_of, language_model, server, solver, vision_model

pytestmark = pytest.mark.usefixtures("no_drawing")


def run(method, *keys):
    folder_of(vision_model("idefics3") if method == "keyvt" else language_model("llama"))
    settings = dict(key.split("=", 1) for key in (*PRETRAINED[method], *keys))
    return fedlab.run(*map("=".join, settings.items()), "model.source=tiny", "workers=1", "out=run")


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return f"data.path={name}"


def rows_in(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_slash_scores_molecules_under_its_saved_plan():
    molecules = [{"num": n, "smiles": "C" * n + "O", "p_np": n % 2} for n in range(1, 13)]
    path = write_lines("m.jsonl", [*molecules, {"smiles": "?", "p_np": 1}])
    result = run("slash", path, "data.question=Is it?", "data.graphs=12", "method.tuning_share=0.5")
    rows, model = rows_in(result.folder / "scores.csv"), language_model("llama")
    texts = (f"Here is a molecule. {serialize_molecule(each['smiles'])}" for each in molecules)
    with sharpen(model, Plan.load(result.folder / "plan.json")):
        prompts = [model.chat(f"{text}\nIs it? Answer Yes or No.") for text in texts]
        expected = answer_log_probs(model, prompts, [("Yes", "No")] * 12) @ [1, -1]
    labels, scores = ([float(row[name]) for row in rows] for name in ("answer", "SLASH"))
    assert np.abs(np.subtract.outer(scores, expected)).min(1).max() < 1e-3
    assert result.metrics["auroc"] == pytest.approx(roc_auc_score(labels, scores))
    assert "Rows 13 hold no molecule" in result.summary["notes"][0]


def test_the_answers_about_random_graphs_are_true():
    import networkx

    for seed in range(5):
        for question in random_graph(np.random.default_rng(seed)):
            graph = networkx.Graph(eval(question.graph.partition(": ")[2].replace(") (", "), (")))
            u, v = (int(word) for word in question.text[:-1].split() if word.isdigit())
            holds = {"edge": graph.has_edge(u, v), "path": networkx.has_path(graph, u, v)}
            assert question.is_true == holds[question.task]


def test_belief_dynamics_fits_its_grid_and_resumes_to_the_same(monkeypatch):
    saved, save = [], saving.save

    def interrupted(*arguments):
        if len(saved) == 6:
            raise KeyboardInterrupt
        saved.append(save(*arguments))

    whole = run("belief_dynamics")
    table = BeliefGrid.load(whole.folder / "grid.safetensors").table()
    assert BeliefFit.load(whole.folder / "fit.json").a == whole.metrics["a"]
    whole.folder.rename("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(saving, "save", interrupted)
        run("belief_dynamics")
    assert fedlab.resume("run").metrics == whole.metrics
    assert "The grid: 5 of 6 parts to do" in Path("run/run.log").read_text()
    assert BeliefGrid.load("run/grid.safetensors").table().tolist() == table.tolist()


def test_belief_dynamics_fits_a_table_without_a_model():
    cells = [(n, m) for n in (0, 1, 4, 16) for m in (-1, 0, 1, 2)]
    lines = [f"{n};{m};{expit(m - 2 + n**0.5):.9f}".replace(".", ",") for n, m in cells]
    Path("t.csv").write_text("\n".join(["Shots;Magnitude;Probability", *lines]))
    found = fedlab.run("method=belief_dynamics", "data.table=t.csv").metrics
    fitted = [found[name] for name in ("a", "b", "gamma", "alpha")]
    assert fitted == pytest.approx([1, -2, 1, 0.5], abs=1e-3)


def test_aeca_scores_a_file_beside_the_date_rule_and_predicts_another():
    texts = [f"text {n} of {2023 - n % 2}" for n in range(10)]
    path = write_lines("t.jsonl", [{"input": t, "label": n % 2} for n, t in enumerate(texts)])
    Path("known.txt").write_text("\n".join(texts[:9]))
    keys = ("method.date=2023", "data.nonmembers=known.txt", "method.fpr=0.205")
    Path("shards").mkdir()
    for start in (0, 5):
        write_lines(f"shards/{start}.jsonl", [{"text": text} for text in texts[:9][start:][:5]])
    result = run("aeca", path, "data.reference=shards", *keys)
    expected = Detector(language_model("llama"), texts[:9]).score(texts)["aeca"]
    rows = rows_in(result.folder / "scores.csv")
    np.testing.assert_allclose([float(row["aeca"]) for row in rows], expected, atol=1e-5)
    assert result.metrics["auroc"] == pytest.approx(roc_auc_score(np.arange(10) % 2, expected))
    assert "20.5%" in result.summary["tables"][0]["columns"][-1]
    assert result.summary["tables"][0]["rows"][-1][1].startswith("1.000")
    assert list(fedlab.predict("run", "known.txt").values).count("flagged") == 1


def test_aeca_adds_the_fortunes_to_its_reference(monkeypatch):
    monkeypatch.setattr("fedlab.readers.corpora.fortunes", lambda _: {"en": ["a saying"]})
    Path("own.txt").write_text("mine\n")
    keys = aeca_texts.DataKeys(reference="own.txt", corpus="fortunes")
    assert aeca_texts.read_reference(keys, []) == ["mine", "a saying"]


def test_aeca_plants_members_that_the_loss_then_shows():
    rng = np.random.default_rng(0)
    Path("t.txt").write_text("\n".join("".join(rng.choice([*"abcdefgh"], 12)) for _ in range(24)))
    keys = ("method.plant=true", "method.epochs=25", "method.learning_rate=0.02")
    _, loss, *_ = run("aeca", "data.path=t.txt", *keys).summary["tables"][0]["rows"]
    assert float(loss[1].split()[0]) > 0.9 > float(loss[-1].split()[0])


def test_bg_mcts_tunes_c_on_other_runs_of_the_simulator():
    result = fedlab.run(*PRETRAINED["bg_mcts"], "workers=1", "method.reserve=0")
    scores = {row[0]: float(row[1].split()[0]) for row in result.summary["tables"][0]["rows"]}
    assert scores["MCTS, c tuned"] > scores["MCTS"] < scores["BG-MCTS"]
    assert layout([0, 0, 1, 1]).tolist() == [[1.5, 0], [1, 1], [2.5, 1], [0.5, 2], [1.5, 2]]


def test_bg_mcts_solves_problems_on_a_server_with_the_users_scorer():
    problems = [{"question": "Sum?", "answer": f"So.\n#### {n}"} for n in ("1234", "1,234", "7")]
    Path("my.py").write_text("build = lambda: lambda question, text: float('234' in text)")
    keys = (write_lines("p.jsonl", problems), "scorer.factory=my.py:build", "method.budgets=100")
    with server(solver) as (url, _):
        result = fedlab.run("method=bg_mcts", *keys, f"model.server={url}")
    lines = [*map(json.loads, (result.folder / "answers.jsonl").read_text().splitlines())]
    assert [line["answer"] for line in lines if line["search"] == "BG-MCTS"] == ["1234"] * 3
    assert result.metrics["accuracy"] == pytest.approx(2 / 3)


def test_bg_mcts_without_a_scorer_refuses_a_server_without_log_probabilities():
    reply = {"choices": [{"text": " Add."}], "usage": {"completion_tokens": 1}}
    problems = write_lines("p.jsonl", [{"question": "Sum?"}])
    with (
        server(lambda _: (200, reply)) as (url, _),
        pytest.raises(fedlab.InputError, match="log-p"),
    ):
        fedlab.run("method=bg_mcts", problems, f"model.server={url}", "out=run")
    assert not Path("run").exists()


def test_bg_mcts_runs_a_model_on_problems_without_answers():
    keys = ("method.budgets=12", "method.step_tokens=3", "method.baselines=false")
    result = run("bg_mcts", write_lines("p.jsonl", [{"problem": "Sum?"}]), *keys)
    assert json.loads((result.folder / "answers.jsonl").read_text())["tokens"] == 12
    assert "accuracy" not in result.metrics


def test_bg_mcts_reads_a_problem_with_its_body():
    write_lines("p.jsonl", [{"Body": "Ann has 3.", "Question": "How many?", "Answer": 3.0}])
    (problem,) = read_problems(DataKeys(path="p.jsonl"), np.random.default_rng(0), [])
    assert (problem.question, problem.answer) == ("Ann has 3. How many?", "3")


def write_scene():
    Path("s").mkdir()
    images, poses, _ = room(np.random.default_rng(0), 3)
    for n, (image, pose) in enumerate(zip(images, poses)):
        image.save(f"s/{n}.png")
        np.savetxt(f"s/{n}.txt", np.linalg.inv(np.r_[pose, [[0, 0, 0, 1]]]))


def test_keyvt_reads_columns_of_other_names_and_says_when_it_has_no_answers():
    write_scene()
    Path("q.csv").write_text("Frage,Antwort\nWas?,Tisch\n")
    keys, notes = {"path": "s", "questions_file": "q.csv", "text": "Frage"}, []
    (asked,) = questions.read_questions(questions.DataKeys(**keys, label="Antwort"), None, notes)
    assert (asked.text, asked.answers, notes) == ("Was?", ["Tisch"], [])
    (asked,) = questions.read_questions(questions.DataKeys(**keys), None, notes)
    assert asked.answers == []
    assert "data.label names another" in notes[0]


def test_keyvt_keeps_its_budgets_beside_every_baseline():
    write_scene()
    Path("q.csv").write_text("""scene_id,question,answers\ns,=Why?,"['a', 'b']"\n""")
    result = run("keyvt", "data.path=.", "data.questions_file=q.csv")
    keys = questions.DataKeys(path=".", questions_file="q.csv")
    (asked,) = questions.read_questions(keys, np.random.default_rng(0), [])
    assert asked.answers == ["a", "b"]
    rows = {row[0]: row[1:] for row in result.summary["tables"][0]["rows"]}
    assert [int(row[0]) for row in rows.values()] == [32, *[8] * 6, 32, 32, 16, 48]
    assert float(rows["Key views, unpruned"][-2]) == 0 < float(rows["KeyVT, 25% kept"][-2])
    assert rows_in(result.folder / "answers.csv")[0]["question"] == "'=Why?"
    assert "Why?" not in Path("run/report.html").read_text() + str(result.summary)
    assert "key tokens, 25% kept" not in Path("run/report.html").read_text()


def test_keyvt_draws_the_users_photographs_when_asked():
    write_scene()
    run(
        "keyvt",
        "data.path=s",
        "data.question=Why?",
        "method.baselines=false",
        "report.samples=true",
    )
    assert "key tokens, 25% kept" in Path("run/report.html").read_text()


def test_an_answer_is_right_by_whole_words():
    asked = Question("", [], None, "", ["2", "dark red"])
    given = ("There are 2.", "Dark-red!", "2.5 m", "12", "red")
    assert [asked.is_right(each) for each in given] == [True, True, False, False, False]


def test_every_sign_of_the_room_is_seen():
    pixels = np.array(room(np.random.default_rng(1), 12)[0])[:, ::8, ::8].astype(int)
    for colour in _COLOURS.values():
        assert (np.abs(pixels - colour).max(-1) < 22).sum((1, 2)).max() > 50


@pytest.mark.parametrize(
    ("method", "keys", "message"),
    [
        ("slash", ["data.graphs=2"], "too few"),
        ("belief_dynamics", ["method.shots=[0,60]"], "A prompt of 60 shots"),
        ("aeca", ["data.path=long.txt"], "Set method.max_length"),
        ("bg_mcts", ["data.path=long.jsonl"], "The prompt for row 1"),
        ("keyvt", ["method.max_tokens=1000"], "Lower method.views"),
    ],
)
def test_what_cannot_finish_is_refused_before_any_work(method, keys, message):
    Path("long.txt").write_text("a" * 2000)
    write_lines("long.jsonl", [{"question": "a" * 2000}])
    with pytest.raises(fedlab.InputError, match=message):
        run(method, *keys)
    assert not Path("run").exists()


def test_belief_dynamics_names_no_crossover_of_a_falling_curve():
    lines = [f"{n},{m},{expit(m + 2 - n**0.5):.9f}" for n in (0, 1, 4, 16) for m in (-1, 0, 1, 2)]
    Path("t.csv").write_text("\n".join(["shots,magnitude,probability", *lines]))
    summary = fedlab.run("method=belief_dynamics", "data.table=t.csv").summary
    assert "flips" not in str(summary["tables"])
    assert "fit one minus the probability" in str(summary)


def test_a_sign_or_a_fraction_is_part_of_a_number():
    from experiments.recipes.keyvt.questions import Question

    asked = Question("", [], None, "How many?", ["2"])
    assert [asked.is_right(each) for each in ("2.", "-2", "1/2")] == [True, False, False]


@pytest.mark.parametrize(("directed", "sizes"), [(False, [3]), (True, [1, 2])])
def test_one_graph_in_several_orders_is_one_graph(directed, sizes):
    from experiments.recipes.slash.questions import DataKeys, read_graphs

    orders = ([[0, 1], [0, 2]], [[0, 2], [0, 1]], [[2, 0], [0, 1]])
    rows = ({"edges": each, "question": "Is it?", "answer": True} for each in orders)
    Path("g.jsonl").write_text("\n".join(map(json.dumps, rows)))
    groups = read_graphs(DataKeys(path="g.jsonl", directed=directed), np.random.default_rng(0), [])
    assert sorted(map(len, groups)) == sizes
