import csv
import json
from pathlib import Path

import pytest

from fedlab import InputError
from fedlab.readers.records import read_records, texts_in, truths_in

TEXTS = ['He said "no"; twice, caf\xe9', "two\nlines", "=1+1", "NA"]
RECORDS = [{" Text": text, "Label": n % 2} for n, text in enumerate(TEXTS)]


def read(name, encoding=None):
    grid = read_records(Path(name), ["text"], encoding=encoding)
    return texts_in(grid, "text"), truths_in(grid, "label")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("kind", ["jsonl", "json", ",", ";", "\t"])
def test_texts_stay_as_they_are_however_they_are_saved(kind, encoding):
    name = f"texts.{kind if 'json' in kind else 'csv'}"
    with Path(name).open("w", encoding=encoding, newline="") as file:
        if "json" in kind:
            parts = RECORDS if kind == "jsonl" else [RECORDS]
            file.writelines(json.dumps(part, ensure_ascii=False) + "\r\n\r\n" for part in parts)
        else:
            rows = [["My texts"], [], list(RECORDS[0]), *(each.values() for each in RECORDS)]
            csv.writer(file, delimiter=kind).writerows(rows)
    assert read(name, "cp1252") == (TEXTS, [False, True, False, True])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": ', "line 2 is not JSON"),
        ("a.jsonl", '{"txt": "a"}', "no column text. Did you mean txt"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"label": 0}', "row 2.*should hold a text"),
        ("a.csv", "text,label\na,2\n", "should be 1 or 0"),
        ("a.csv", 'text,label\n"a,1\nb,0\n', "line 2"),
        ("a.csv", "text,label\na,b,1\n", "row 2"),
    ],
)
def test_faults_name_their_place(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(name)
