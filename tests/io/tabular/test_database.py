"""Database input for every reader: lossless id conversion and password redaction."""

import logging
import socket
import sys
import traceback
import uuid

import pytest
import sqlalchemy

import kinvec
from kinvec.errors import InputError, MissingExtraError, NoRowsError
from kinvec.io.tabular.database import read_query_batches
from kinvec.io.tabular.sources import DatabaseQuery
from tests.support.databases import DIALECTS, open_database
from tests.support.interaction_logs import (
    EXPECTED_BASKETS,
    create_rows,
    get_baskets_by_user,
    read_dataset,
)

LOG_COLUMNS = "user_id integer, item_id varchar(20), created_at timestamp"
TEST_PASSWORD = "hunter2"


@pytest.fixture(params=DIALECTS)
def database(request, tmp_path):
    with open_database(request.param, tmp_path) as database:
        yield database


@pytest.fixture
def sqlite_database(tmp_path):
    with open_database("sqlite", tmp_path) as database:
        database.create_table(LOG_COLUMNS, create_rows(header=None))
        yield database


@pytest.fixture
def postgresql_database(tmp_path):
    with open_database("postgresql", tmp_path) as database:
        yield database


@pytest.fixture
def refusing_address():
    """Yield the address of a bound, non-listening loopback socket."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved_socket.getsockname()[1]}"


def read_rows(database, query):
    batches = read_query_batches(DatabaseQuery(database.url, database.format_sql(query)))
    return [row for batch in batches for row in batch.rows()]


def format_exception_chain(error):
    """Return the traceback and attributes of `error` and of every chained exception."""
    chain_text = ""
    while error is not None:
        chain_text += f"{traceback.format_exception(error)} {error.args!r} {vars(error)!r}"
        error = error.__cause__ or error.__context__
    return chain_text


def test_a_query_and_a_table_url_yield_the_reference_log(database, monkeypatch):
    database.create_table(LOG_COLUMNS, create_rows(header=None))
    query = database.format_sql("select * from $table where item_id not like '%:none';")
    for source in DatabaseQuery(database.url, query), database.table_url:
        assert get_baskets_by_user(read_dataset(source)) == EXPECTED_BASKETS
    monkeypatch.setattr("kinvec.io.tabular.database._BATCH_ROW_COUNT", 3)
    assert list(map(len, read_query_batches(DatabaseQuery(database.table_url)))) == [3, 3, 1]
    dataset = read_dataset(database.table_url, user="user_id", item="item_id", time="created_at")
    assert get_baskets_by_user(dataset) == EXPECTED_BASKETS


def test_ids_keep_their_exact_text_across_batches(database, monkeypatch):
    monkeypatch.setattr("kinvec.io.tabular.database._BATCH_ROW_COUNT", 2)
    rows = [(None, "007"), (None, "7"), (2**53 + 1, "1.10"), (None, "1.1"), (2**53, "茶 %s")]
    database.create_table("user_id bigint, item_id varchar(20)", rows)
    expected = [(user and str(user), item) for user, item in rows]
    assert read_rows(database, "select * from $table") == expected


def test_a_sqlite_column_may_mix_types(sqlite_database):
    query = "select 9007199254740993 union all select 2.5 union all select '007'"
    assert read_rows(sqlite_database, query) == [("9007199254740993",), ("2.5",), ("007",)]


@pytest.mark.slow
def test_postgresql_types_become_text(postgresql_database):
    key = uuid.UUID(int=5)
    expected_by_expression = {
        "1.10::numeric": "1.10",
        "0.00000001": "0.00000001",
        f"{10**40 + 1}::numeric": str(10**40 + 1),
        f"'{key}'::uuid": str(key),
        f"'\\x{key.hex}'::bytea": str(key),
        "array[7, 8]": ["7", "8"],
        "'{\"a\": 1}'::jsonb": '{"a": 1}',
        "'2024-03-05'::date": "2024-03-05",
    }
    [row] = read_rows(postgresql_database, f"select {', '.join(expected_by_expression)}")
    assert list(row) == list(expected_by_expression.values())


def test_a_join_may_repeat_a_column_name(database):
    [batch] = read_query_batches(DatabaseQuery(database.url, "select 1 as id, 2 as id"))
    assert batch.to_dicts() == [{"id": "1", "id (2)": "2"}]


@pytest.mark.parametrize("statement", ["delete from $table", "drop table $table"])
def test_a_query_cannot_modify_the_database(database, statement):
    database.create_table(LOG_COLUMNS, create_rows(header=None))
    with pytest.raises(InputError, match="Cannot read"):
        read_rows(database, statement)
    assert database.execute("select count(*) from $table") == [(7,)]


def test_an_invalid_query_and_an_empty_result_are_errors(database):
    with pytest.raises(InputError, match=f"Cannot read .*{database.table_name}"):
        read_rows(database, "select * from $table")
    database.execute("create table $table (a integer)")
    with pytest.raises(NoRowsError, match="no rows"):
        read_dataset(database.table_url)


def test_the_cli_trains_and_updates_a_recommender(database, run_cli, tmp_path):
    database.create_table(LOG_COLUMNS, create_rows(header=None))
    path, query = tmp_path / "m.kinvec", database.format_sql("select * from $table")
    result = run_cli("train", "log", database.url, "--query", query, "--method=itemcf", "-o", path)
    assert result.exit_code == 0, result.stderr
    assert "unchanged" in run_cli("update", path, database.url, "--query", query).stderr
    database.insert_rows([(4, "p9", "2025-01-01 10:00:00"), (4, "p1", "2025-01-02 10:00:00")])
    assert run_cli("update", path, database.url, "--query", query).exit_code == 0
    model = kinvec.load(path)
    assert dict(zip(model.keys, model.dictionary.counts, strict=True)) == {
        "p1": 4,
        "p2": 2,
        "p3": 2,
        "p9": 1,
    }


def test_every_other_reader_accepts_a_query(sqlite_database, run_cli, tmp_path):
    url, format_sql = sqlite_database.url, sqlite_database.format_sql
    query = format_sql("select user_id as source, item_id as target from $table")
    graph_model = kinvec.train_graph(url, query=query, dim=4, epochs=1)
    assert sorted(graph_model.keys) == ["1", "2", "3", "p1", "p2", "p3"]

    query = format_sql("select distinct item_id as id, 'green tea ' || item_id as text from $table")
    catalog_model = kinvec.train_catalog(url, query=query)
    catalog_model = kinvec.update(
        catalog_model, url, query="select 'p4' as id, 'black tea' as text"
    )
    assert sorted(catalog_model.keys) == ["p1", "p2", "p3", "p4"]

    query = format_sql("select 'green tea ' || item_id from $table union all select null")
    word_model = kinvec.train_text(url, query=query, min_count=1, dim=4, epochs=1, sample=0)
    word_model = kinvec.update(word_model, url, query="select 'black tea'")
    assert sorted(word_model.keys) == ["black", "green", "p1", "p2", "p3", "tea"]
    with pytest.raises(InputError, match="must select one column"):
        kinvec.train_text(sqlite_database.table_url)

    query = format_sql("select group_concat(item_id, ' ') from $table group by user_id")
    assert len(read_dataset(DatabaseQuery(url, query), sequences=True).interactions) == 7

    query = format_sql("select item_id from $table")
    assert run_cli("encode", url, "--query", query, "-o", tmp_path / "f.csv").exit_code == 0
    assert (tmp_path / "f.csv").read_text().startswith("item_id=p1,")


def test_labels_may_come_from_a_table_url(sqlite_database):
    sqlite_database.execute("create view titles as select 'p1' as item_id, 'Tea' as title")
    dataset = read_dataset(sqlite_database.table_url, labels=f"{sqlite_database.url}?table=titles")
    assert dataset.labels == ["Tea", None, None]


def test_a_sqlite_file_needs_no_url_and_is_never_overwritten(sqlite_database, run_cli, tmp_path):
    path = tmp_path / "shop 100%?.db"
    path.write_bytes((tmp_path / "shop.db").read_bytes())
    query = sqlite_database.format_sql("select * from $table")
    assert len(kinvec.train_log(path, query=query, method="itemcf")) == 3
    for source, output_path in (path, path), (sqlite_database.url, tmp_path / "shop.db"):
        result = run_cli("train", "log", source, "--query", query, "-o", output_path)
        assert "is also an input" in result.stderr


def test_a_missing_unused_or_conflicting_query_is_an_error(sqlite_database, write_file, tmp_path):
    for source, query, message in [
        (sqlite_database.url, None, "either `query` or a table.*got neither"),
        (sqlite_database.table_url, "select 1", "got both"),
        (sqlite_database.url, " ", "`query` must be"),
        (write_file("user,item\n1,a\n"), "select 1", "`query` has no effect"),
        (f"sqlite:///{tmp_path / 'absent.db'}", "select 1", "there is no file"),
    ]:
        with pytest.raises(InputError, match=message):
            kinvec.train_log(source, query=query)
    assert not (tmp_path / "absent.db").exists()


def test_a_missing_driver_names_its_distribution(monkeypatch, refusing_address):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtraError, match=r'pip install "psycopg\[binary\]"'):
        read_dataset(f"postgresql://{refusing_address}/shop?table=orders")


@pytest.mark.parametrize(
    "url_format",
    [
        "postgresql://ann:{secret}@{address}/shop",
        "postgresql://ann:a/b #{secret}@{address}/shop",
        "postgresql://ann:p@{address}/{secret}@{address}/shop",
        "postgresql://ann:{secret}@{address}x/shop",
        "postgresql://{address}/shop?user=ann&password={secret}",
        "postgresql://{address}/shop?password={secret}@{address}",
        "mysql://ann:{secret}@{address}/shop",
        "jdbc:postgresql://{address}/shop?password={secret}",
        "unknown://ann:{secret}@{address}/shop",
    ],
)
def test_no_error_has_the_password(url_format, refusing_address, run_cli, toy_model, tmp_path):
    url = url_format.format(secret=TEST_PASSWORD, address=refusing_address)
    for run_failing_call in [
        lambda: kinvec.train_log(url, query="select 1"),
        lambda: kinvec.train_log(url),
        lambda: kinvec.train_text(url, query="select 1"),
        lambda: kinvec.train_text(["a b"], stopwords=url),
        lambda: kinvec.export_similar(toy_model, url),
        lambda: kinvec.load(url),
        lambda: toy_model.save(url),
    ]:
        with pytest.raises(kinvec.KinvecError) as exception_info:
            run_failing_call()
        assert TEST_PASSWORD not in format_exception_chain(exception_info.value)
    model_path = tmp_path / "m.kinvec"
    for arguments in [
        ("train", "log", url, "--query", "select 1", "-o", model_path),
        ("train", "log", "-o", model_path, "-", "--no-such-flag", url),
        ("train", "log", "-", "-o", model_path, "--dim", url),
        ("info", url),
    ]:
        result = run_cli(*arguments)
        assert result.exit_code and TEST_PASSWORD not in result.stdout + result.stderr


@pytest.mark.slow
def test_no_model_checkpoint_or_log_has_the_password(postgresql_database, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    database, checkpoint_path, checkpoint_contents = (
        postgresql_database,
        tmp_path / "checkpoint",
        [],
    )
    database.create_table(LOG_COLUMNS, create_rows(header=None))
    url = sqlalchemy.make_url(database.url)

    def read_checkpoint(_progress):
        if checkpoint_path.exists():
            checkpoint_contents.append(checkpoint_path.read_bytes())

    model = kinvec.train_log(
        database.table_url,
        labels=DatabaseQuery(database.url, "select 'p1' as id, 'Tea' as title"),
        method="als",
        checkpoint=checkpoint_path,
        checkpoint_every=0,
        progress=read_checkpoint,
    )
    model.save(tmp_path / "m.kinvec")
    assert checkpoint_contents and f"{url.username}:***@" in caplog.text
    for content in [
        *checkpoint_contents,
        (tmp_path / "m.kinvec").read_bytes(),
        caplog.text.encode(),
    ]:
        assert url.password.encode() not in content
    with pytest.raises(InputError, match="password authentication failed") as exception_info:
        read_dataset(database.table_url.replace(url.password, TEST_PASSWORD))
    assert TEST_PASSWORD not in format_exception_chain(exception_info.value)
