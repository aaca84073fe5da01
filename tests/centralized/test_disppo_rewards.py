"""DisPPO's rewards, and the files that they are read with."""

import json
import sqlite3
from contextlib import closing
from itertools import permutations
from pathlib import Path

import pytest

from centralized.disppo import MathReward, SQLExecutionReward
from centralized.disppo.database import QueryError
from centralized.disppo.problems import read_problems, reward_for
from fedlab import InputError
from tests.helpers import contents

CITIES = """
    CREATE TABLE city (name, "the state", people);
    INSERT INTO city VALUES ('Ay', 'x', 0.1), ('Bee', 'x', 0.2), ('Cee', 'y', 0.3);
"""
NAMES, ENDLESS = (
    "SELECT name FROM city",
    "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n)",
)


def database(name="a b#?.sqlite", script=CITIES):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(name)) as connection:
        connection.executescript(f"PRAGMA synchronous = OFF; {script}")
    return name


@pytest.mark.parametrize(
    ("text", "answer", "ended", "reward"),
    [
        ("So she has $1,200.", "6 * 200 = <<6*200=1200>>1200\n#### 1,200", True, 1),
        (r"\boxed{\frac{1}{2}} of 8", 0.5, True, 1),
        ("It is 51", 51.0, True, 1),
        ("0.00001", 1e-5, True, 1),
        ("1200", "1.200E+03", True, 1),
        ("100", 100.0, True, 1),
        ("0", 0, True, 1),
        (r"\boxed{x+1}", r"Hence $\boxed{x + 1}$.", True, 1),
        ("Either 7 or 8", 7, True, 0),
        ("-7", 7, True, 0),
        ("", 7, True, 0),
        ("3 + 4 = 7", 7, False, 0),
        (r"\boxed{7}. Let us check 3", 7, False, 1),
    ],
)
def test_maths(text, answer, ended, reward):
    forms = [text, [{"role": "assistant", "content": text}]]
    assert MathReward()(["?"] * 2, forms, answer=[answer] * 2, ended=[ended] * 2) == [reward] * 2


@pytest.mark.parametrize(
    ("text", "right", "reward"),
    [
        (f"{NAMES} ORDER BY people DESC;", NAMES, 1),
        (f"{NAMES} ORDER BY people DESC", f"{NAMES} order\nby (people)", 0),
        (f"{NAMES} ORDER BY name", f"{NAMES} ORDER BY people", 1),
        (f"{NAMES} ORDER BY 1 DESC", f"SELECT * FROM ({NAMES} ORDER BY 1) -- ORDER BY", 1),
        (f"{NAMES} ORDER BY 1 DESC", f"{NAMES} WHERE name != ') ORDER BY'", 1),
        ('SELECT DISTINCT "the state" FROM city', 'SELECT "the state" FROM city', 0),
        (f"{NAMES} UNION ALL {NAMES}", NAMES, 0),
        ("SELECT 0.1 + 0.2", "SELECT max(people) FROM city", 1),
        ("SELECT 3.0", "SELECT count(*) FROM city", 1),
        ("SELECT 0.3001", "SELECT max(people) FROM city", 0),
        (
            f"Try\n```sql\nSELECT 1\n```\nor\n```SQL\n{NAMES};\n```\nIt gives\n```\nAy\n```",
            NAMES,
            1,
        ),
        (f"```{NAMES}```", NAMES, 1),
        ("```\r\nSELECT\r\nname FROM city\r\n```", NAMES, 1),
        ("```SELECT\nname FROM city```", NAMES, 1),
        (f"{NAMES}; SELECT 1", NAMES, 0),
        ("I cannot say.", NAMES, 0),
        ("-- nothing", NAMES, 0),
        (f"{NAMES}\0\ud800", NAMES, 0),
        (f"{ENDLESS} SELECT i FROM n", NAMES, 0),
        (f"{ENDLESS} SELECT i FROM n LIMIT 2", "VALUES (1), (2)", 1),
        ("SELECT value FROM json_each('[1, 2]')", "VALUES (1), (2)", 1),
        (f"{NAMES} WHERE 0", f"{NAMES} WHERE people > 1", None),
        ("SELECT max(name) FROM city WHERE 0", "SELECT avg(people) FROM city WHERE 0", None),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_sql(text, right, reward):
    assert SQLExecutionReward(database())(["?"], [text], sql=[right]) == [reward]


TIED = """
    CREATE TABLE t (name, score, team COLLATE NOCASE);
    INSERT INTO t VALUES ('a', 1, 'X'), ('b', 2, 'x'), ('c', 2, 'y'), ('c', 2, 'Y'),
        ('d', NULL, 'x'), ('e', 2.0, 'z');
"""


@pytest.mark.parametrize(
    ("ordering", "key", "window"),
    [
        ("score DESC", lambda row: -(row[1] or 0), slice(None)),
        ("score;", lambda row: row[1] or 0, slice(None)),
        ("team -- LIMIT 1", lambda row: row[2].lower(), slice(None)),
        ("(score) DESC limit 1 ;", lambda row: -(row[1] or 0), slice(1)),
        ("score LIMIT 2 OFFSET (1)", lambda row: row[1] or 0, slice(1, 3)),
        ("team, score /* ; */ LIMIT 2, 3", lambda row: (row[2].lower(), row[1] or 0), slice(2, 5)),
        ("name = 'c' DESC, \"name\" LIMIT 3", lambda row: (row[0] != "c", row[0]), slice(3)),
    ],
)
def test_tied_rows_may_fall_any_way_and_no_others(ordering, key, window):
    reward = SQLExecutionReward(database(script=TIED))
    orders = list(permutations(reward.database().rows("SELECT * FROM t")))
    right = {tuple(row[0] for row in sorted(order, key=key)[window]) for order in orders}
    results = sorted({tuple(row[0] for row in order[window]) for order in orders})
    queries = ["VALUES " + ", ".join(f"('{name}')" for name in names) for names in results]
    paid = reward([], queries, sql=[f"SELECT name FROM t ORDER BY {ordering}"] * len(queries))
    assert {names for names, pay in zip(results, paid) if pay} == right


@pytest.mark.parametrize(
    "right",
    [
        "SELECT DISTINCT name, score FROM t WHERE score ORDER BY 2",
        "SELECT name, max(score) FROM t WHERE score GROUP BY name ORDER BY max(score)",
        "SELECT name, score FROM t WHERE score UNION SELECT 'a', 1 ORDER BY score",
        "WITH u AS (SELECT DISTINCT name, score FROM t ORDER BY 1 LIMIT 9) "
        "SELECT * FROM u WHERE score ORDER BY score NULLS LAST",
    ],
)
def test_ties_in_any_kind_of_query(right):
    rows = "SELECT DISTINCT name, score FROM t WHERE score ORDER BY"
    texts = [f"{rows} score, name DESC", f"{rows} score, name", f"{rows} name DESC"]
    assert SQLExecutionReward(database(script=TIED))([], texts, sql=[right] * 3) == [1, 1, 0]


def test_a_query_that_was_cut_off_counts_only_in_a_closed_block():
    texts = [NAMES, f"```sql\n{NAMES}\n``` This query"]
    assert SQLExecutionReward(database())([], texts, sql=[NAMES] * 2, ended=[False] * 2) == [0, 1]


def test_a_query_can_only_read():
    own, other = SQLExecutionReward(database()).database(), database("other.sqlite")
    before = contents(".")
    for query in (
        "DELETE FROM city RETURNING name",
        "WITH t AS (SELECT 1) UPDATE city SET name = ''",
        "UPDATE sqlite_master SET sql = ''",
        "DROP TABLE city",
        "CREATE TEMP TABLE city (name)",
        f"ATTACH '{other}' AS other",
        "ATTACH 'new.sqlite' AS new",
        "VACUUM INTO 'copy.sqlite'",
        "PRAGMA journal_mode = WAL",
        "BEGIN EXCLUSIVE",
        "SELECT load_extension('missing')",
        "SELECT RANDOM()",
    ):
        with pytest.raises(QueryError, match=r"authoriz|may not be modified"):
            own.rows(query)
    assert contents(".") == before
    assert len(own.rows(NAMES)) == 3


def test_the_limits_stop_a_query_and_say_so():
    name, count = database(), f"{ENDLESS} SELECT count(*) FROM n"
    doubling = (
        "WITH RECURSIVE t(s) AS (VALUES ('a') UNION ALL SELECT s || s FROM t) SELECT max(s) FROM t"
    )
    for query, limit in (
        (count, {"max_steps": 500}),
        (count, {"max_seconds": 1e-9}),
        (doubling, {"max_bytes": 999}),
    ):
        reward = SQLExecutionReward(name, **limit)
        assert reward([], [query], sql=["VALUES (1)"]) == [0]
        with pytest.raises(InputError, match=next(iter(limit))):
            reward.expected(query)
    reward = SQLExecutionReward(name, max_steps=500)
    assert reward([], [NAMES] * 50, sql=[NAMES] * 50) == [1] * 50  # each has its own steps


def test_spiders_layout_and_its_texts_that_are_not_utf8():
    database("dbs/towns/towns.sqlite")
    database(
        "dbs/pets/pets.sqlite",
        "CREATE TABLE pet (kind); INSERT INTO pet VALUES (CAST(x'e9' AS TEXT))",
    )
    records = [
        {"db_id": "towns", "question": "Which?", "query": NAMES, "sql": {"from": []}},
        {"db_id": "pets", "question": "What?", "query": "SELECT * FROM pet", "sql": {}},
        {"db_id": "pets", "question": "None?", "query": "SELECT * FROM pet WHERE 0", "sql": {}},
    ]
    Path("dev.json").write_text(json.dumps(records))
    with pytest.warns(UserWarning, match="1 of the queries .* rows 3"):
        towns, pets = read_problems("dev.json", reward := SQLExecutionReward("dbs"))
    assert 'city(name, "the state", people)\n\nWhich?' in towns.asked
    assert "city" not in pets.asked
    assert pets.columns == {"sql": "SELECT * FROM pet", "db_id": "pets"}
    columns = {"sql": [NAMES, pets.solution], "db_id": ["towns", "pets"]}
    assert reward([], [NAMES, NAMES], **columns) == [1, 0]
    assert reward([], [pets.solution] * 2, **columns) == [0, 1]
    with pytest.raises(InputError, match=r"no database '\.\./pets'"):
        reward.database("../pets")


def test_the_solutions_of_gsm8k_and_svamp_earn_their_reward():
    gsm8k = {"question": "How many?", "answer": "2 * 600 = <<2*600=1200>>1200\n#### 1,200"}
    svamp = {"Body": "It costs 76.", "Question": "And less 25?", "Answer": 51.0}
    first, second = (read_problems([row], MathReward(), "Go.")[0] for row in (gsm8k, svamp))
    assert first.solution == "2 * 600 = 1200\n\\boxed{1,200}"
    assert (second.asked, second.solution) == ("It costs 76. And less 25?\n\nGo.", r"\boxed{51}")
    for each in (first, second):
        assert MathReward()([], [each.solution], answer=[each.columns["answer"]]) == [1]


@pytest.mark.parametrize(
    ("text", "has_db", "message"),
    [
        ("question,answer\na,1\nb,\n", False, "row 3, column answer should hold an answer"),
        ("question,answer\na,#DIV/0!\n", False, "should hold an answer"),
        ("question,answer\na,NaN\n", False, "should hold an answer"),
        ("question;answer\na;0,5\n", False, "decimal comma"),
        ("question;answer\na;1,234\n", False, "decimal comma"),
        ("question,sql\na,SELECT 1\n", False, "Name its database"),
        ("question,sql\na,SELECT 1\nb,SELECT * FROM town\n", True, "row 3.*no such table: town"),
        ("question,sql\na,SELECT 1 WHERE 0\n", True, "gives any rows"),
        ("question,answer\na,1\n", True, "no column sql or query"),
    ],
)
def test_bad_files_are_named(text, has_db, message):
    Path("rows.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_problems("rows.csv", reward_for(None, database() if has_db else None))


def test_answers_that_are_no_numbers_are_pointed_out():
    rows = [{"question": "?", "answer": answer} for answer in ("-2.5", "So it is 7", "5-")]
    with pytest.warns(UserWarning, match="no numbers.* rows 2, 3"):
        read_problems(rows, MathReward())


def test_bad_databases_are_named():
    Path("text.db").write_text("name,people\n" * 20)
    Path("empty.db").touch()
    Path("folder").mkdir()
    cases = {"text.db": "not a database", "empty.db": "no tables", "folder": "holds no file"}
    for name, message in (cases | {"missing.db": "missing.db"}).items():
        with pytest.raises(InputError, match=message):
            SQLExecutionReward(name)
    assert not Path("missing.db").exists()


def test_the_answers_may_stand_in_any_column():
    assert MathReward("gold")(["?"] * 2, ["7", "8"], gold=[7, 7], answer=[8, 8]) == [1, 0]
