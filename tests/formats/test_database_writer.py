"""Batch results as JSON Lines, and as a database table that is replaced in one transaction."""

import gzip
import json

import polars as pl
import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.formats.database_writer import replace_table_rows
from tests.support.databases import DIALECTS, open_database

KEYS = ["007", "=1+1", "Robert'); drop table x;--", '茶 "%s",\\N\n:a']
SELECT_HITS_SQL = 'select "query", "rank", "key", "score" from $table'
HITS_SCHEMA = pl.Schema(
    {"query": pl.String, "rank": pl.Int32, "key": pl.String, "score": pl.Float32}
)


@pytest.fixture(params=DIALECTS)
def database(request, tmp_path):
    with open_database(request.param, tmp_path) as database:
        yield database


@pytest.fixture
def model():
    return kinvec.Model(KEYS, [[1, 0], [1, 1], [0, 1], [-1, 2]])


def create_hits(query):
    return pl.DataFrame([(query, 1, "b", 0.5)], HITS_SCHEMA, orient="row")


def test_a_table_has_the_rows_of_the_latest_export(database, model, tmp_path):
    kinvec.export_similar(model, database.table_url, k=3)
    for path in database.table_url, tmp_path / "hits.parquet":
        kinvec.export_similar(model, path, k=2)
    expected = sorted(pl.read_parquet(tmp_path / "hits.parquet").rows())
    actual = sorted(database.execute(SELECT_HITS_SQL))
    assert [row[:3] for row in actual] == [row[:3] for row in expected]
    assert [row[3] for row in actual] == pytest.approx([row[3] for row in expected])


def test_the_previous_rows_remain_until_the_commit_and_after_a_failure(database):
    replace_table_rows(database.table_url, HITS_SCHEMA, [create_hits("old")])

    def iter_failing_frames():
        yield create_hits("new")
        assert database.execute(SELECT_HITS_SQL) == [("old", 1, "b", 0.5)]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        replace_table_rows(database.table_url, HITS_SCHEMA, iter_failing_frames())
    assert database.execute(SELECT_HITS_SQL) == [("old", 1, "b", 0.5)]


def test_a_row_that_the_database_rejects_rolls_back_the_export(database):
    database.create_table(
        '"query" text, "rank" integer, "key" text, "score" real, check ("query" <> \'bad\')',
        [("old", 1, "b", 0.5)],
    )
    with pytest.raises(InputError, match="Cannot write"):
        replace_table_rows(database.table_url, HITS_SCHEMA, map(create_hits, ["new", "bad"]))
    assert database.execute(SELECT_HITS_SQL) == [("old", 1, "b", 0.5)]


def test_the_cli_adds_missing_columns_and_keeps_extra_ones(database, run_cli, tmp_path):
    database.create_table(
        '"query" text, "rank" integer, "key" text, "score" real, "version" integer default 3',
        [("old", 1, "b", 0.5, 2)],
    )
    events = {"user": [1, 1, 2, 2], "item": ["a", "b", "b", "c"]}
    kinvec.train_log(events, user="user", item="item", method="itemcf").save(tmp_path / "m.kinvec")
    result = run_cli("recommend", tmp_path / "m.kinvec", "--all", "-o", database.table_url)
    assert result.exit_code == 0, result.stderr
    rows = database.execute('select "query", "key", "fallback", "version" from $table')
    assert sorted(rows) == [("1", "c", False, 3), ("2", "a", False, 3)]


def test_a_table_with_other_columns_is_not_replaced(database, model):
    database.create_table("user_id integer, item_id text", [(1, "a")])
    with pytest.raises(InputError, match="has the columns user_id, item_id"):
        kinvec.export_similar(model, database.table_url)
    assert database.execute("select * from $table") == [(1, "a")]


def test_a_table_name_is_quoted(database):
    database.table_name = name = f"{database.table_name} 100% (a);"
    url = f"{database.url}?table={name.replace('%', '%25')}"
    database.table_name = f'"{name}"'
    for query in "old", "new":
        replace_table_rows(url, HITS_SCHEMA, [create_hits(query)])
    assert database.execute(SELECT_HITS_SQL) == [("new", 1, "b", 0.5)]


@pytest.mark.parametrize(
    ("path_format", "message"),
    [
        ("sqlite:///{}/shop.db", "`table` is missing"),
        ("sqlite:///{}/absent/shop.db?table=hits", "existing directory"),
        ("sqlite://?table=hits", "existing directory"),
        ("{}/shop.db", "requires a URL"),
        ("{}/absent/hits.jsonl", "does not exist"),
    ],
)
def test_an_invalid_output_is_an_error_before_any_query(
    path_format, message, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(model, "rank_similar_rows", lambda *_, **__: pytest.fail("a query ran"))
    with pytest.raises(InputError, match=message):
        kinvec.export_similar(model, path_format.format(tmp_path))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "open_file"), [("hits.jsonl", open), ("hits.jsonl.gz", gzip.open)]
)
def test_json_lines_have_one_object_per_hit_with_unchanged_keys(model, tmp_path, name, open_file):
    kinvec.export_similar(model, tmp_path / name, k=1)
    with open_file(tmp_path / name, "rb") as file:
        records = list(map(json.loads, file))
    assert [record["query"] for record in records] == KEYS
    assert records[0] == {
        "query": "007",
        "rank": 1,
        "key": "=1+1",
        "score": pytest.approx(0.5**0.5),
    }
