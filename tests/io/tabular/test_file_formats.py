"""Zip archives, merged spreadsheet cells, JSON numbers and legacy encodings."""

import io
import json
import zipfile

import polars as pl
import pytest
from xlsxwriter import Workbook

from kinvec.errors import InputError
from kinvec.io.tabular.decoding import TextFile
from tests.support.interaction_logs import (
    CLEAN_CSV,
    EVENTS,
    EXPECTED_BASKETS,
    HEADER,
    create_rows,
    get_baskets_by_user,
    read_dataset,
)

SIMPLIFIED_ITEMS = ["乌龙茶", "凤梨酥", "珍珠奶茶", "电脑屏幕", "无线鼠标", "矿泉水"]
TRADITIONAL_ITEMS = ["烏龍茶", "鳳梨酥", "珍珠奶茶", "電腦螢幕", "無線滑鼠", "礦泉水"]


def create_archive(content_by_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, archive_bytes in content_by_name.items():
            archive.writestr(name, archive_bytes)
    return buffer.getvalue()


def format_log(items, header="user,item,time"):
    rows = (f"{i % 30},{items[i % len(items)]},2024-03-05 09:{i % 60:02}\n" for i in range(600))
    return f"{header}\n{''.join(rows)}"


@pytest.mark.parametrize("method", ["write_csv", "write_ndjson", "write_parquet", "write_excel"])
def test_a_zip_archive_of_one_table_is_read(write_file, method):
    buffer = io.BytesIO()
    getattr(pl.DataFrame(create_rows(header=None), HEADER, orient="row"), method)(buffer)
    content_by_member = {"export/": "", "export/log": buffer.getvalue(), "README.txt": "Orders"}
    content_by_member["__MACOSX/export/._log"] = b"\0\5\x16\7"
    dataset = read_dataset(write_file(create_archive(content_by_member), "log.zip"))
    assert get_baskets_by_user(dataset) == EXPECTED_BASKETS
    assert dataset.read_stats["rows_read"] == len(EVENTS)


def test_a_zip_archive_of_several_tables_or_with_a_corrupt_one_is_an_error(write_file):
    archive_bytes = create_archive({"orders.csv": CLEAN_CSV, "users.csv": "id\n1\n"})
    with pytest.raises(InputError, match=r"2 files, such as orders\.csv, users\.csv"):
        read_dataset(write_file(archive_bytes))
    archive_bytes = bytearray(create_archive({"orders.csv": CLEAN_CSV}))
    archive_bytes[60] ^= 0xFF
    with pytest.raises(InputError, match="Cannot decompress"):
        read_dataset(write_file(archive_bytes))


@pytest.mark.parametrize(("top", "left"), [(0, 0), (3, 2)])
def test_a_cell_that_is_merged_down_fills_its_rows_and_a_blank_cell_stays_blank(
    tmp_path, top, left
):
    with Workbook(tmp_path / "orders.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.merge_range(top, left, top, left + 1, "Spring orders")
        sheet.write_row(top + 1, left, ["customer", "product"])
        sheet.write_column(top + 2, left + 1, ["tea", "mug", "pot", "mug", "tea", "pot"])
        sheet.merge_range(top + 2, left, top + 4, left, "ann")
        sheet.merge_range(top + 6, left, top + 7, left, "bob")
    dataset = read_dataset(tmp_path / "orders.xlsx")
    expected = {"ann": [["mug", "pot", "tea"]], "bob": [["pot", "tea"]]}
    assert get_baskets_by_user(dataset) == expected
    assert sum(dataset.read_stats["rows_dropped"].values()) == 1


@pytest.mark.parametrize("note", ["plain", 'a \\ "b": 1.50'])
@pytest.mark.parametrize("separator", [",", ""], ids=["array", "lines"])
def test_json_numbers_keep_their_text(write_file, monkeypatch, separator, note):
    monkeypatch.setattr("kinvec.io.tabular.records._JSON_LINES_CHUNK_LENGTH", 100)
    items = ["1.10", "1.1", "1e3", "1000", "-0.50", "9007199254740993", "9" * 38, '"1.100"']
    items += ["0.0001", "0.000001", "1.50e3", "1234567890.1234", "9007199254740993.5", "7.0", "7"]
    note = json.dumps(note)
    lines = [f'{{"user": 1, "note": {note}, "item" : {item}}}' for item in items]
    json_text = f"{separator}\n".join(lines)
    dataset = read_dataset(
        write_file(f"[{json_text}]" if separator else json_text), user="user", item="item"
    )
    assert set(dataset.interactions.items) == {item.strip('"') for item in items}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (format_log(["茶·壶", "Café"], "用户,商品,时间"), "gb18030"),
        (format_log(SIMPLIFIED_ITEMS), "gb18030"),
        (format_log([f"乌龙茶{index}" for index in range(600)]), "gb18030"),
        (format_log(["茶具 🍵", "绿茶 ™", "矿泉水"]), "gb18030"),
        (format_log(TRADITIONAL_ITEMS), "big5"),
        (format_log(["Mug – blue"]), "cp1252"),
        ("user,item\n1,Café", "cp1252"),
        (format_log(["Jürgen", "Åse", "Søren"]), "cp1252"),
        (format_log(["£5", "£12.50"]), "cp1252"),
        (format_log(SIMPLIFIED_ITEMS), "utf-16-be"),
        ("，".join(SIMPLIFIED_ITEMS) * 20_000, "gb18030"),
        ("茶," + format_log(SIMPLIFIED_ITEMS) * 40, "utf-8"),
    ],
    ids=lambda value: value[:9],
)
def test_repeated_values_do_not_mislead_the_encoding_detection(write_file, text, encoding):
    assert "".join(TextFile(write_file(text.encode(encoding)))) == text


UNDETECTABLE_CONTENTS = {
    "truncated GBK": format_log(SIMPLIFIED_ITEMS).encode("gbk") + b"1,\xbf\xf3\xc8,2024-03-06\n",
    "truncated GBK in English text": format_log(
        [f"the large {item} gift box" for item in SIMPLIFIED_ITEMS]
    ).encode("gbk")
    + b"1,\xbf\xf3\xc8,2024-03-06\n",
    "Big5 with a euro sign": (format_log(TRADITIONAL_ITEMS) + "1,€5,2024-03-06\n").encode("cp950"),
    "EUC-KR": format_log(["김치", "라면", "녹차", "커피"]).encode("euc-kr"),
    "Shift JIS": format_log(["緑茶", "コーヒー", "りんご"]).encode("shift-jis"),
    "cp1251": format_log(["Чай", "Кофе", "Молоко"]).encode("cp1251"),
    "UTF-8 with a cp1252 row": format_log(["le café", "à Noël"]).encode()
    + b"1,th\xe9,2024-03-06\n",
}


@pytest.mark.parametrize("name", UNDETECTABLE_CONTENTS)
def test_an_undetectable_encoding_is_an_error_that_names_the_flag(write_file, run_cli, name):
    path = write_file(UNDETECTABLE_CONTENTS[name])
    result = run_cli("train", "log", path, "-o", path.with_suffix(".kinvec"))
    assert result.exit_code == 1
    assert "--encoding" in result.stderr and ", line " in result.stderr


def test_an_explicit_encoding_reads_what_is_undetectable(write_file):
    path = write_file(UNDETECTABLE_CONTENTS["EUC-KR"])
    assert "김치" in read_dataset(path, encoding="euc-kr").interactions.items
