"""fedlab audit on language models, against AECA's library on the saved model."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fedlab
from centralized.aeca import METHODS, Detector
from tests.fine_tuning import tiny

pytestmark = pytest.mark.usefixtures("no_charts")


def test_a_language_model_that_learnt_its_texts_by_heart_is_found(monkeypatch):
    train, test = tiny.rows(16, 0, 1), tiny.rows(16, 1, 1)
    files = f"data.path={tiny.write('a.csv', train)}", f"data.test_file={tiny.write('b.csv', test)}"
    keys = ("data=file", *files, *tiny.UNLABELLED, "data.client=site", "model.lora=null")
    steps = ("train.lr=0.01", "train.epochs=60", "train.batch_size=16", "rounds=1")
    folder = fedlab.run(*tiny.model(), *keys, *steps, quiet=True).folder
    found = fedlab.audit(folder)
    assert list(found.overall) == [*METHODS, "loss_drop"]
    assert found.reveals
    assert found.before["loss"].low < 0.5 < found.before["loss"].high

    detector = Detector(str(folder / "model"), progress=False)
    tokenizer, plain = detector.model.tokenizer, detector.model.plain
    first, end = tokenizer.bos_token_id, tokenizer.eos_token_id  # as the run was trained
    monkeypatch.setattr(detector, "_encode", lambda texts: [[first, *plain(t), end] for t in texts])
    scores = detector.score([row["text"] for row in train + test])
    for name in ("loss", "min_k", "min_k++", "steadiness"):
        wanted = roc_auc_score(np.arange(32) < 16, scores[name])
        assert found.overall[name].value == pytest.approx(wanted)


def test_answers_and_classifiers_are_audited_too():
    for architecture, keys in (("llama", tiny.PROMPTED), ("bert", tiny.LABELLED)):
        data = ("data=file", f"data.path={tiny.write('a.csv', tiny.rows(60, 0, 1))}", "clients=1")
        more = ("train.lr=0", "rounds=1", "data.test=0.5", *keys)
        found = fedlab.audit(fedlab.run(*tiny.model(architecture), *data, *more, quiet=True).folder)
        assert not found.reveals
        assert found.overall == found.before
        assert ("aeca" in found.overall) == (architecture == "llama")
