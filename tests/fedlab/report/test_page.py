import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import fedlab
from tests.helpers import blobs, saved

AWKWARD = ["<script>alert(1)</script>", r"$\frac{ [/red] &amp;", '病院 "A"\n{{ 7*7 }}']


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert "href" not in attributes
        if "src" in attributes:
            assert attributes["src"].startswith("data:")
            self.images[attributes["alt"]] = base64.b64decode(attributes["src"].partition(",")[2])

    def handle_data(self, data):
        self.text += data

    def words_in(self, chart):
        return "".join(ElementTree.fromstring(self.images[chart]).itertext())


def test_the_page_shows_the_curves_the_traffic_the_partition_and_the_last_scores():
    result = fedlab.run("method=fal", "rounds=2", "data.validation=0.1", "out=run")
    page = Page("run/report.html")
    assert list(page.images) == [
        "Accuracy",
        "Loss",
        "Confusion matrix",
        "ROC, with the area under each curve",
        "Accuracy by client",
        "Partition",
        "Training traffic",
    ]
    assert "val_robust_accuracy" in page.words_in("Accuracy")
    assert f"robust_accuracy{result.metrics['robust_accuracy']:.4f}" in page.text
    assert "PGD with 20 steps" in page.text
    assert "personalised" not in page.text


def test_users_text_stays_text(capsys):
    arrays = blobs([12, 12, 12])
    arrays |= {name: np.array(AWKWARD)[arrays[name]] for name in ("y", "y_test", "client")}
    fedlab.run("method=rfl", *saved(arrays), "rounds=3", "out=run")
    page = Page("run/report.html")
    assert "script" not in page.tags
    assert all(f"Class {name}" in page.text for name in AWKWARD)
    assert AWKWARD[1][:15] in page.words_in("Partition")
    assert "Accuracy (personalised)" in page.images
    assert AWKWARD[1] in capsys.readouterr().err
    assert Path("run/rules.txt").read_text(encoding="utf-8").count("\nclass ") == 3


def test_many_clients_give_a_page_of_modest_size():
    fedlab.run("clients=1400", "model=linear", "rounds=1", "out=run")
    assert "one in 4 is shown" in Page("run/report.html").words_in("Partition")
    assert Path("run/report.html").stat().st_size < 300_000
