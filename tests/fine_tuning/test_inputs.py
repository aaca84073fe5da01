"""Tables of texts as people save them, their splits, and what is refused before training."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fedlab
from fedlab import InputError
from fedlab.composing.federated import compose
from fedlab.data.splitting.text_copies import find_text_copies
from fedlab.models.pretrained.modules import cut_into_passes
from fedlab.tasks.lookup import load_data
from fedlab.tasks.texts import tokenizer_of
from tests.fine_tuning import tiny

pytestmark = pytest.mark.usefixtures("no_charts")


def load(path, *keys):
    return load_data(compose(["data=file", f"data.path={path}", "clients=2", *keys]))


def texts_of(data, split, keys):
    tokenizer = tokenizer_of(compose(["data=file", "data.path=t.csv", *keys]))
    return [tokenizer.text_of(row) for row in data.splits[split].x.long().tolist()]


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.xlsx", "t.parquet", "t.tsv", "bom.csv"])
def test_every_format_gives_the_same_tokens(name):
    keys, records = (*tiny.model(), *tiny.PROMPTED), tiny.rows(20)
    records[0]["text"] = 'two\nlines; a "quote", and a café'
    records[1]["topic"], records[2]["topic"] = "None", "007"
    frame = pd.DataFrame(records).rename(columns={"text": " Text "})
    {
        "t.jsonl": lambda: frame.to_json(name, orient="records", lines=True),
        "t.json": lambda: frame.to_json(name, orient="records"),
        "t.xlsx": lambda: frame.to_excel(name, index=False),
        "t.parquet": lambda: frame.to_parquet(name),
        "t.tsv": lambda: frame.to_csv(name, sep="\t", index=False),
        "bom.csv": lambda: frame.to_csv(
            name, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n"
        ),
    }[name]()
    data = load(name, *keys)
    assert data.fingerprint() == load(tiny.write("t.csv", records), *keys).fingerprint()
    assert sum(int(sizes.sum()) for sizes in data.sizes.values()) == 20


def test_copies_of_a_text_and_a_patients_notes_stay_on_one_side():
    keys, rng = (*tiny.model(), *tiny.LABELLED), np.random.default_rng(0)
    words = [[f"w{n}" for n in rng.integers(5000, size=60)] for _ in range(30)]
    records = [
        {"text": text, "topic": "ab"[n % 2], "patient_id": 1000 + 7 * (n // 2) + 500 * form}
        for n, own in enumerate(words)
        for form, text in enumerate(
            (" ".join(own), ", ".join(own).upper(), " ".join([*own[:-1], "edited"]))
        )
    ]
    data = load(tiny.write("t.csv", records), *keys)
    number = {own[0] + own[1]: n // 2 for n, own in enumerate(words)}
    train, test = (
        {number["".join(t.lower().replace(",", "").split()[:2])] for t in texts_of(data, s, keys)}
        for s in ("train", "test")
    )
    assert not train & test
    assert len(train | test) == 15
    assert test


def test_a_template_or_a_usual_input_makes_no_copies():
    template = "Answer the question below truthfully, in one word, and say nothing else at all. "
    prompts = [f"{template * 3} What is {n} times {n + 7} minus two" for n in range(40)]
    assert find_text_copies(prompts, ["a"] * 40, True).tolist() == list(range(40))
    prompts += ["Write a poem"] * 30
    answers = [str(n) for n in range(69)] + ["68"]
    assert find_text_copies(prompts, answers, True).tolist() == [*range(69), 68]
    assert len(set(find_text_copies(prompts, [""] * 70, True))) == 41


def test_a_special_tokens_name_in_a_text_stays_text():
    tokenizer = tokenizer_of(compose(tiny.model()))
    (plain,), (marked,) = tokenizer.prompts(["ab"]), tokenizer.prompts(["a</s><s>b"])
    assert [t for t in marked if t < 3] == [t for t in plain if t < 3]
    assert tokenizer.answers(["x</s>y"])[0].count(1) == 1
    assert 1 not in tokenizer.for_classifier(["x</s>y"])[0]


def test_cut_texts_and_rows_without_one_are_counted_in_the_report():
    records = tiny.rows(30)
    long, records[0]["text"] = sum(len(each["text"]) > 40 for each in records[1:]), " "
    keys = (*tiny.model(), "data=file", f"data.path={tiny.write('t.csv', records)}", "clients=2")
    result = fedlab.run(*keys, *tiny.LABELLED, "model.length=40", "rounds=1", quiet=True)
    page = (result.folder / "report.html").read_text()
    assert f"{long} of 29 texts were cut to model.length=40 tokens." in page
    assert "these rows lack a text, and are left out: 2." in page
    assert not any(each["text"] in page for each in records[1:])


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ({}, (*tiny.LABELLED, "model.source=./absent"), "Cannot load the model"),
        ({}, ("data.text=txet",), r"no column txet \(data.text\). Did you mean text"),
        ({}, ("data.prompt=text", "data.completion=answer"), r"no column answer \(data.completion"),
        ({}, ("data.prompt=text",), "data.prompt and data.completion go together"),
        ({}, ("data.text=text", "data.label=text"), "text cannot be both an input and what"),
        ({}, ("data.label=topic",), "If it is prose, learn from it with 'data.text=text'"),
        ({"pad": None}, tiny.LABELLED, "no padding token.*'model.pad_token=</s>'"),
        ({"template": None}, tiny.PROMPTED, "no chat template.*model.template=plain"),
        ({}, (*tiny.PROMPTED, "model.length=20"), r"train.csv, row \d+: .* none of its answer"),
        ({}, (*tiny.UNLABELLED, "model.length=1"), "model.length must be above 1"),
        ({"architecture": "vit"}, tiny.LABELLED, "is a vit model, which reads no text"),
        ({}, ("data.text=topic", "data.label=text"), "row 2: the label text looks like a text"),
        ({}, (*tiny.LABELLED, "model.length=5000"), "reads 1,024 tokens"),
        ({}, (*tiny.LABELLED, "model.targets=[query]"), "has no layer query. It has q_proj"),
        ({}, (*tiny.LABELLED, "model.lora=[2,4]"), "A list of them is for method=flex_lora"),
        ({}, (*tiny.LABELLED, "method=ffa_lora", "model.lora=null"), "trains LoRA adapters"),
        ({}, (*tiny.LABELLED, "method=flex_lora", "aggregator=median"), "methods that average"),
        ({}, (*tiny.UNLABELLED, "partition=dirichlet"), "needs classes"),
        ({}, (*tiny.LABELLED, "augment.flip=true"), "augment"),
        ({"architecture": "bert"}, tiny.UNLABELLED, "reads later tokens"),
    ],
)
def test_bad_input_is_refused_before_any_work(model, keys, message):
    with pytest.raises(InputError, match=message):
        fedlab.run(*tiny.model(**model), *tiny.table(), *keys, "out=run")
    assert not Path("run").exists()


def test_a_text_that_slipped_into_the_label_is_neither_a_class_nor_shown():
    records = tiny.rows(30)
    records[4]["topic"] = "Mrs Doe has a tumour"
    with pytest.raises(InputError, match="row 6: the label topic looks like a text") as refusal:
        load(tiny.write("t.csv", records), *tiny.model(), *tiny.LABELLED)
    assert "doe" not in str(refusal.value).lower()
    assert (
        len(load("t.csv", *tiny.model(), *tiny.LABELLED, "data.task=classification").classes) == 3
    )


def test_a_regression_on_texts_does_not_depend_on_the_labels_unit():
    def run(scale, shift):
        records = [
            each | {"topic": shift + scale * ((each["topic"] == "low") + n / 997)}
            for n, each in enumerate(tiny.rows(40))
        ]
        keys = ("data=file", f"data.path={tiny.write('t.csv', records)}", "clients=2", "rounds=3")
        result = fedlab.run(*tiny.model(), *keys, *tiny.LABELLED, "train.lr=0.02", quiet=True)
        said = fedlab.predict(result.folder, pd.Series(["abcd eabc", "vwxy zvwx"])).values
        return result.metrics, (np.asarray(said, float) - shift) / scale

    (small, said), (large, same) = run(1, 0), run(50_000, 300_000)
    assert small["rmse"] < small["baseline_rmse"] / 2
    assert large["rmse"] == pytest.approx(50_000 * small["rmse"], rel=1e-3)
    assert same == pytest.approx(said, abs=1e-3)


def test_photos_of_several_sizes_take_the_models():
    rng = np.random.default_rng(0)
    for n in range(24):
        (folder := Path("test" if n > 19 else "train", "ab"[n % 2])).mkdir(
            parents=True, exist_ok=True
        )
        side = 30 if n > 19 else 20 + n
        Image.fromarray(rng.integers(256, size=(side, 25, 3), dtype="u1")).save(folder / f"{n}.png")
    assert load("train", "data.test_file=test", *tiny.model("vit")).input_shape == (3, 16, 16)


def test_texts_need_a_pretrained_model():
    with pytest.raises(InputError, match="Add model=pretrained"):
        fedlab.run(*tiny.table(), *tiny.LABELLED)


def test_a_model_too_large_for_memory_is_refused_before_its_weights_are_read():
    keys, config = tiny.model(), Path("llama/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"intermediate_size": 10**12}))
    with pytest.raises(InputError, match=r"48,000,000,\d+,\d+ weights needs at least"):
        fedlab.run(*keys, *tiny.table(), *tiny.UNLABELLED)


@pytest.mark.parametrize(
    ("task", "key"),
    [(tiny.LABELLED, "model.pad_token=</s>"), (tiny.PROMPTED, "model.template=plain")],
)
def test_the_way_out_of_a_missing_token_or_template_works(task, key):
    keys = (*tiny.model("gpt2", pad=None, template=None), *tiny.table(), *task, key)
    rows = fedlab.run(*keys, "rounds=2", "model.new_tokens=2", "train.lr=0.01", quiet=True).history
    assert rows[1]["train_loss"] < rows[0]["train_loss"]


def test_the_rate_follows_whether_there_is_an_adapter():
    keys = ["model=pretrained", "model.source=any"]
    adapter, full = compose(keys), compose([*keys, "model.lora=null"])
    assert (adapter.train.lr, full.train.lr) == (0.001, 5e-5)
    assert compose(["model.lora=null"], adapter.as_dict()).train.lr == 5e-5
    chosen = compose([*keys, "model.lora=null", "train.lr=0.001"])
    assert compose([], chosen.as_dict()).train.lr == 0.001


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.integers(1, 1000))
def test_passes_hold_each_sample_once_within_their_budget_and_with_little_padding(lengths, most):
    passes = cut_into_passes(lengths, most)
    assert sorted(row for rows in passes for row in rows) == list(range(len(lengths)))
    for own in ([lengths[row] for row in rows] for rows in passes):
        padded = len(own) * max(own)
        assert padded <= most or len(own) == 1
        assert padded - sum(own) <= padded / 4 + 128 + max(own)
