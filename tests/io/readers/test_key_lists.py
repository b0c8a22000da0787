"""Reading of key lists."""

import json

import polars as pl
import pytest

from kinvec.io.readers.key_lists import read_key_list

KEYS = ["7", "Mug, large", '12" pizza', "=1+1"]
QUOTED_KEYS = ["7", '"Mug, large"', '"12"" pizza"', "'=1+1"]


def is_known_key(key):
    return key in {*KEYS, "1", "2"}


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(KEYS),
        "\r\n".join(QUOTED_KEYS).encode("utf-16"),
        "sep=,\nWanted,\n,,\nItem ID,\n" + ",\n".join(QUOTED_KEYS),
        "note,sku,why\n" + "".join(f",{key},\n" for key in QUOTED_KEYS),
        "rank,sku\n" + "".join(f"{rank},{key}\n" for rank, key in enumerate(QUOTED_KEYS)),
        "".join(f"{key}\t{1 + i % 2}\n" for i, key in enumerate(KEYS)),
        "".join(f"a b;{key}\n" for key in KEYS),
        json.dumps(KEYS),
    ],
)
def test_keys_are_read_from_every_text_format(write_file, content):
    assert read_key_list(write_file(content), is_known_key) == KEYS


def test_keys_are_read_from_workbooks_and_parquet(write_workbook, tmp_path):
    pl.DataFrame({"n": range(4), "key": KEYS}).write_parquet(tmp_path / "k.parquet")
    assert read_key_list(tmp_path / "k.parquet", is_known_key) == KEYS
    workbook_path = write_workbook([("item", "why"), *((key, "x") for key in KEYS[:3])])
    assert read_key_list(workbook_path, is_known_key) == KEYS[:3]


@pytest.mark.parametrize(
    "keys", [["item", '"', ",", "a,"], ["nobody", "7"], ["ann lee", "bo ray"], ["x", "y"], []]
)
def test_unknown_keys_and_known_keys_with_csv_syntax_are_verbatim(write_file, keys):
    known_keys = {"item", '"', ",", "a,", "7"}
    assert read_key_list(write_file("\n".join(keys)), known_keys.__contains__) == keys
