"""Directories, glob patterns, Hive partitions, and the Parquet types that other tools write."""

import os
import uuid
from datetime import timedelta, timezone

import polars as pl
import pytest

import kinvec
from kinvec.errors import InputError, NoRowsError
from kinvec.io.tabular.input_table import open_tables
from tests.support.interaction_logs import (
    CLEAN_CSV,
    EVENTS,
    EXPECTED_BASKETS,
    HEADER,
    create_rows,
    format_csv,
    get_baskets_by_user,
    read_dataset,
)

PARTITIONS = {
    "date=2024-03-01/event=purchase": [("u1", "tea"), ("u1", "mug"), ("u2", "tea"), ("u3", "mug")],
    "date=2024-03-02/event=purchase": [("u1", "pot"), ("u2", "mug"), ("u3", "pot"), ("u3", "tea")],
    "date=2024-03-02/event=refund": [("u1", "mug")],
}
BASKETS_AFTER_REFUND = {
    "u1": [["tea"], ["pot"]],
    "u2": [["tea"], ["mug"]],
    "u3": [["mug"], ["pot", "tea"]],
}


def write_part(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pl.DataFrame(rows, {"user_id": pl.String, "item_id": pl.String}, orient="row")
    (frame.write_parquet if path.suffix == ".parquet" else frame.write_csv)(path, **options)


def write_partitions(directory, suffix, **options):
    for name, rows in PARTITIONS.items():
        write_part(directory / name / f"part-0{suffix}", rows, **options)
    write_part(directory / "date=2024-01-01/event=view" / f"part-0{suffix}", [], **options)
    write_part(directory / "_temporary/0" / f"part-0{suffix}", [("u9", "stale")], **options)
    (directory / "date=2024-03-02/event=refund" / f"part-1{suffix}").touch()
    (directory / "_SUCCESS").touch()
    return directory


def read_records(*sources):
    [table] = open_tables(sources, None, lambda cell: cell.endswith("_id"))
    columns = table.read_columns({name: name for name in table.columns})
    return columns.select(table.columns).to_dicts()


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_partition_values_are_columns_so_a_refund_is_not_a_purchase(tmp_path, suffix):
    directory = write_partitions(tmp_path / "events", suffix)
    expanded_paths = sorted(directory.glob(f"date=*/*/*{suffix}"))
    for sources in (
        [directory],
        [f"{directory}/**/*{suffix}"],
        [f"{directory}/**"],
        [f"{directory}/date=2024-0?-*"],
        [directory / "date=2024-03-01", directory / "date=2024-03-02"],
        expanded_paths,
    ):
        dataset = read_dataset(*sources)
        assert get_baskets_by_user(dataset) == BASKETS_AFTER_REFUND
        assert dataset.read_stats["rows_read"] == 9


def test_partitioned_csv_needs_no_header(tmp_path):
    directory = write_partitions(tmp_path / "events", ".csv", include_header=False)
    assert get_baskets_by_user(read_dataset(directory)) == BASKETS_AFTER_REFUND


def test_partition_values_stay_text_and_a_stored_column_takes_precedence(tmp_path):
    for name in "007", "7", "a%2Fb%3A c", "__HIVE_DEFAULT_PARTITION__":
        write_part(tmp_path / "log/user_id=x" / f"store={name}" / "0.parquet", [("u", "a")])
    assert read_records(tmp_path / "log") == [
        {"user_id": "u", "item_id": "a", "store": store} for store in ("007", "7", None, "a/b: c")
    ]


def test_a_directory_name_above_the_table_is_not_a_partition(write_file):
    path = write_file("user_id,item_id\nu,a\n", "seed=1/data/log.csv")
    assert read_records(path) == read_records(path.parent) == [{"user_id": "u", "item_id": "a"}]
    assert read_records(write_file("1,2\n", "seed=1/edges.csv")) == [{"1": "1", "2": "2"}]


def test_the_profile_has_every_event_type_of_many_partitions(tmp_path):
    for index in range(100):
        event = "refund" if index == 41 else "purchase"
        write_part(tmp_path / f"day={index}/event={event}/0.csv", [(f"u{index}", "a")])
    [table] = open_tables([tmp_path], None, lambda cell: cell.endswith("_id"))
    assert set(table.profile_rows["event"]) == {"purchase", "refund"}
    assert len(table.read_columns({"day": "day"})) == 100


def test_an_error_names_the_file_of_the_invalid_cell(write_file):
    write_file("user,item,quantity\n1,a,1\n", "log/a.csv")
    path = write_file("user,item,quantity\n1,b,1\n2,a,many\n", "log/b.csv")
    with pytest.raises(InputError, match=r"b\.csv, line 3"):
        read_dataset(path.parent, user="user", item="item", weight="quantity")


def test_a_glob_pattern_selects_files(write_file, tmp_path):
    rows = create_rows()
    write_file(format_csv(rows[:4]), "logs[1]/2024-01.csv")
    write_file(format_csv([HEADER, *rows[4:]]), "logs[1]/2024-02.csv")
    write_file("user_id,item_id,timestamp\n9,old,2023-01-01\n", "logs[1]/2023-12.csv")
    assert get_baskets_by_user(read_dataset(f"{tmp_path}/logs[1]/2024-*.csv")) == EXPECTED_BASKETS
    with pytest.raises(FileNotFoundError, match=r"2025-\*"):
        read_dataset(f"{tmp_path}/logs[1]/2025-*.csv")


def test_a_model_file_in_the_input_directory_is_skipped(write_file, run_cli):
    directory = write_file(CLEAN_CSV, "logs/a.csv").parent
    for source in directory, directory, f"{directory}/*":
        result = run_cli("train", "log", source, "--method=itemcf", "-o", directory / "m.kinvec")
        assert result.exit_code == 0, result.stderr
    assert len(kinvec.load(directory / "m.kinvec")) == 3
    result = run_cli("train", "log", f"{directory}/*.csv", "-o", directory / "a.csv")
    assert "is also an input" in result.stderr


def test_a_directory_of_empty_parts_and_a_delta_table_are_errors(tmp_path):
    write_part(tmp_path / "part-0.parquet", [])
    with pytest.raises(NoRowsError, match="no rows"):
        read_dataset(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta Lake"):
        read_dataset(tmp_path)


def test_binary_uuids_become_text_and_binary_text_stays_as_it_is(tmp_path):
    keys = [uuid.UUID(int=5), uuid.UUID("f81d4fae-7dec-11d0-a765-00a0c91e6bf6")]
    columns = {"user_id": [key.bytes for key in keys], "item_id": [b"0123456789abcdef"] * 2}
    pl.DataFrame(columns).write_parquet(tmp_path / "log.parquet")
    dataset = read_dataset(tmp_path / "log.parquet", user="user_id", item="item_id")
    assert get_baskets_by_user(dataset) == {str(key): [["0123456789abcdef"]] for key in keys}


def test_arrow_uuids_and_a_utc_offset_are_read_without_a_panic(tmp_path, capfd):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    users, items, times = zip(*EVENTS, strict=True)
    fixed_time_zone = timezone(timedelta(hours=5, minutes=30))
    columns = [
        arrow.array([uuid.UUID(int=int(user)).bytes for user in users], arrow.uuid()),
        arrow.array(items),
        arrow.array(
            [time.astimezone(fixed_time_zone) for time in times], arrow.timestamp("ms", "+05:30")
        ),
    ]
    table, original_environment = arrow.table(columns, list(HEADER)), dict(os.environ)
    parquet.write_table(table, tmp_path / "log.parquet")
    expected = {str(uuid.UUID(int=int(user))): value for user, value in EXPECTED_BASKETS.items()}
    for source in tmp_path / "log.parquet", table:
        dataset = read_dataset(source)
        assert get_baskets_by_user(dataset) == expected
        assert dataset.read_stats["last_time"] == max(times).timestamp()
    assert "panic" not in capfd.readouterr().err
    assert os.environ == original_environment


def test_a_partitioned_arrow_dataset_has_its_partition_columns(tmp_path):
    dataset_module = pytest.importorskip("pyarrow.dataset")
    for name, rows in PARTITIONS.items():
        write_part(tmp_path / name / "part-0.parquet", rows)
    dataset = dataset_module.dataset(tmp_path, partitioning="hive")
    for source in dataset, dataset.scanner(), dataset.to_batches(), dataset.scanner().to_reader():
        assert get_baskets_by_user(read_dataset(source)) == BASKETS_AFTER_REFUND
