"""The same log is read from every file format and in-memory table type."""

import bz2
import json

import numpy as np
import polars as pl
import pytest

from kinvec.errors import InputError
from tests.support.interaction_logs import (
    CLEAN_CSV,
    EVENTS,
    EXPECTED_BASKETS,
    HEADER,
    create_rows,
    format_csv,
    get_baskets_by_user,
    get_item_weights,
    read_dataset,
)

ROWS, DATA_ROWS = create_rows(), create_rows(header=None)
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in DATA_ROWS]
COLUMNS = {name: [record[name] for record in RECORDS] for name in HEADER}
HEADERLESS_CSV = format_csv(DATA_ROWS)
MYSQL_BORDER = "+----+----+----+\n"
PIPE_HEADER, *PIPE_ROWS = [f"| {' | '.join(row)} |\n" for row in ROWS]


def format_unix_time(time):
    return int(time.timestamp())


CONTENT_BY_FORMAT = {
    **{
        repr(delimiter): format_csv(ROWS, delimiter)
        for delimiter in (",", ";", "\t", "|", "::", "，", ", ")
    },
    "spaces": format_csv(create_rows(format_unix_time), "  "),
    "no header": HEADERLESS_CSV,
    "no header, ::": format_csv(create_rows(format_unix_time, None), "::"),
    "no header, trailing delimiter": format_csv(DATA_ROWS, line_end=",\n"),
    "no header, leading delimiter": format_csv(("", *row) for row in DATA_ROWS),
    "title": "Orders, spring\nExported today\n\n" + CLEAN_CSV,
    "padded title": "Orders,,\n,,\n" + CLEAN_CSV,
    "comment": "# made by the shop\n" + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("\n2", "\n\n,,\n2") + "\n\n",
    "repeated header": CLEAN_CSV.replace("\n2", f"\n{','.join(HEADER)}\n2"),
    "translated header": format_csv([HEADER, ("用户", "商品", "时间")]) + HEADERLESS_CSV,
    "mixed-case header": format_csv(create_rows(header=("USER ID", " Item-Id", "TimeStamp"))),
    "total row": CLEAN_CSV + "Total,7,\n",
    "reversed columns": format_csv(row[::-1] for row in ROWS),
    "quoted": format_csv([f'"{cell}"' for cell in row] for row in ROWS),
    "trailing delimiter": format_csv(ROWS, line_end=",\n"),
    "Excel sep line": "sep=;\n" + format_csv(ROWS, ";"),
    "text formulas": format_csv([f'="{cell}"' for cell in row] for row in ROWS),
    "quoted text formulas": format_csv([f'"=""{cell}"""' for cell in row] for row in ROWS),
    "tab-padded cells": format_csv([HEADER]) + format_csv(DATA_ROWS, "\t,"),
    "CRLF": format_csv(ROWS, line_end="\r\n"),
    "CR": format_csv(ROWS, line_end="\r"),
    "CRCRLF": format_csv(ROWS, line_end="\r\r\n"),
    "no final newline": CLEAN_CSV.strip(),
    "BOM": CLEAN_CSV.encode("utf-8-sig"),
    "concatenated": f"\ufeff{format_csv(ROWS[:4])}\ufeff{format_csv([HEADER, *ROWS[4:]])}\x1a",
    "UTF-16": format_csv(ROWS, "\t").encode("utf-16"),
    "UTF-16, NUL padding": format_csv(ROWS, "\t").replace("p1", "p1\0\0").encode("utf-16"),
    "GB18030": format_csv([("用户编号", "商品编号", "下单时间"), *DATA_ROWS]).encode("gb18030"),
    "bz2": bz2.compress(CLEAN_CSV.encode()),
    "psql": format_csv([HEADER, ["-----+-----+-----"], *DATA_ROWS, ["(7 rows)"]], " | "),
    "sqlcmd": format_csv([HEADER, ["-------"] * 3]) + HEADERLESS_CSV + "\n(7 rows affected)\n",
    "mysql": "".join([MYSQL_BORDER, PIPE_HEADER, MYSQL_BORDER, *PIPE_ROWS, MYSQL_BORDER]),
    "Markdown": "".join(["```\n", PIPE_HEADER, "|---|---|---|\n", *PIPE_ROWS, "```\n"]),
    "Hive": format_csv(DATA_ROWS, "\x01"),
    "JSON records": json.dumps(RECORDS),
    "JSON envelope": json.dumps({"ok": True, "data": RECORDS}, indent=1),
    "JSON columns": json.dumps(COLUMNS),
    "JSON from pandas": json.dumps(
        {name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}
    ),
    "JSON, split": json.dumps({"columns": HEADER, "index": [], "data": DATA_ROWS}),
    "JSON rows": json.dumps(DATA_ROWS),
    "JSON Lines": format_csv([json.dumps(record)] for record in RECORDS),
    "JSON Lines with NaN": format_csv(
        [json.dumps(record | {"note": np.nan})] for record in RECORDS
    ),
    "JSON Lines with CR": format_csv(([json.dumps(record)] for record in RECORDS), line_end="\r"),
    "indented JSON records": format_csv([json.dumps(record, indent=1)] for record in RECORDS),
}


@pytest.mark.parametrize("format_name", CONTENT_BY_FORMAT)
def test_file_format_yields_the_reference_log(write_file, format_name):
    write_file("user,item\nx,y\n", "o1.csv")  # matches the file name below as a glob pattern
    dataset = read_dataset(write_file(CONTENT_BY_FORMAT[format_name], "o[1].csv"))
    assert get_baskets_by_user(dataset) == EXPECTED_BASKETS
    assert dataset.read_stats["rows_dropped"] == {}


def test_workbook_parquet_directory_and_in_memory_sources_yield_the_reference_log(
    write_file, tmp_path
):
    frame = pl.DataFrame(EVENTS, HEADER, orient="row").cast({"user_id": int})
    frame.write_parquet(tmp_path / "log[1].parquet")
    naive_frame = frame.with_columns(pl.col("timestamp").dt.replace_time_zone(None))
    naive_frame.write_excel(tmp_path / "log.xlsx", position="B3")
    write_file(format_csv(ROWS[:4]), "parts/a.csv")
    write_file(format_csv([HEADER, *ROWS[4:]], ";"), "parts/b.csv")
    paths = [tmp_path / name for name in ("log[1].parquet", "log.xlsx", "parts")]
    for source in (*paths, frame, frame.lazy(), frame.to_dicts(), frame.to_dict(), DATA_ROWS):
        assert get_baskets_by_user(read_dataset(source)) == EXPECTED_BASKETS


def test_pandas_and_arrow_tables_yield_the_reference_log():
    pandas, arrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    frame = pandas.DataFrame(EVENTS, columns=HEADER)
    for source in (frame, frame.set_index("user_id"), frame.astype("category"), arrow.table(frame)):
        assert get_baskets_by_user(read_dataset(source)) == EXPECTED_BASKETS


def test_in_memory_tables_with_unusual_dtypes_are_converted_or_rejected():
    quantities = pl.Series(["1", "2"], dtype=pl.Categorical)
    frame = pl.DataFrame({"user": [1, 1], "item": [5, 6], "qty": quantities})
    assert get_item_weights(read_dataset([frame, frame])) == {"5": 2, "6": 4}
    assert read_dataset(frame, labels={5: "five", 6: float("nan")}).labels == ["five", None]
    with pytest.raises(InputError, match="Cannot convert the table"):
        read_dataset(frame.with_columns(item=pl.Series([b"\xff", b"a"])))
    with pytest.raises(InputError, match="'1': 'u', '2': 'a'"):
        read_dataset([("u", "a", "x"), ("u", "b", "y")])


def test_windows_metadata_files_in_a_directory_are_skipped(write_file):
    for name in ("~$a.xlsx", "Thumbs.db", "desktop.ini"):
        write_file(b"\x00\x01", f"logs/{name}")
    directory = write_file(CLEAN_CSV, "logs/a.csv").parent
    assert get_baskets_by_user(read_dataset(directory)) == EXPECTED_BASKETS


def test_hidden_sheet_is_skipped(tmp_path):
    from xlsxwriter import Workbook

    with Workbook(tmp_path / "log.xlsx") as workbook:
        pl.DataFrame(COLUMNS).write_excel(workbook, "log")
        pl.DataFrame({"choices": range(50)}).write_excel(workbook, "lists")
        workbook.get_worksheet_by_name("lists").hide()
    assert get_baskets_by_user(read_dataset(tmp_path / "log.xlsx")) == EXPECTED_BASKETS


def test_detected_legacy_encoding_is_logged(write_file, info_log):
    read_dataset(write_file("用户,商品\n张三,绿茶\n李四,红茶\n".encode("gb18030")))
    assert "is read as gb18030" in info_log.text


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "empty"),
        ("user,item\n", "no rows"),
        ("<html><table><tr><td>user</td><td>item</td></tr></table>", "HTML or XML"),
        ("{\\rtf1\\ansi user,item}", "RTF"),
        (b"\x89PNG\r\n\x1a\n" + bytes(200), "not text"),
        (b"PK\x03\x04" + bytes(200), "not a readable workbook"),
        ('{"user": 1, "item": 2}\n{"user": ', "Cannot read"),
        (CLEAN_CSV + "4,p,1,2024-01-01\n", "line 9: expected 3 fields; got at least 4"),
        ('"user" "item"\n"1" 7 8\n"2" 7 9\n"3" 6 8\n', "header has 2 names"),
        ("user item time\n" + "7 a 2024-03-05 09:07\n" * 3, "header has 3 names"),
    ],
)
def test_malformed_file_raises_a_specific_error(write_file, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_dataset(write_file(content))
