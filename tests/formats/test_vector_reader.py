"""Tests of reading word2vec and GloVe files."""

import gzip
import pickle
import struct

import numpy as np
import pytest

import kinvec
from kinvec.errors import InputError
from kinvec.formats import vector_reader

TEXT_ROWS = "the 0.5 -1 2e-3\n猫 1 2 3\n7 0 0 0.25\n"
MATRIX = np.array([[0.5, -1, 2e-3], [1, 2, 3], [0, 0, 0.25]], "f4")
KEYS = ["the", "猫", "7"]


def build_binary_file(keys=(b"the", b"\xe7\x8c\xab", b"7"), row_terminator=b"\n", row_count=3):
    rows = (
        key + b" " + row.tobytes() + row_terminator for key, row in zip(keys, MATRIX, strict=True)
    )
    return b"%d 3\n" % row_count + b"".join(rows)


@pytest.fixture(params=["default blocks", "small blocks"])
def load_content(request, write_file, monkeypatch):
    if request.param == "small blocks":
        monkeypatch.setattr(vector_reader, "_BLOCK_BYTES", 23)
        monkeypatch.setattr(vector_reader, "_BLOCKS_PER_TEXT_CHUNK", 1)
        monkeypatch.setattr(vector_reader, "_MAX_PREALLOCATED_BYTES", 12)
    return lambda content, **options: kinvec.load(write_file(content), **options)


FILE_VARIANTS = {
    "glove": TEXT_ROWS,
    "header": "3 3\n" + TEXT_ROWS,
    "no final newline": TEXT_ROWS.rstrip(),
    "BOM": "\ufeff3 3\n" + TEXT_ROWS,
    "CRLF": ("3 3\n" + TEXT_ROWS).replace("\n", "\r\n"),
    "CR": ("3 3\n" + TEXT_ROWS).replace("\n", "\r"),
    "trailing spaces": ("3 3\n" + TEXT_ROWS).replace("\n", " \n"),
    "trailing spaces, CRLF": TEXT_ROWS.replace("\n", " \r\n"),
    "tabs": ("3 3\n" + TEXT_ROWS).replace(" ", "\t"),
    "double spaces": TEXT_ROWS.replace(" ", "  "),
    "empty lines": "\n3 3\n\n" + TEXT_ROWS.replace("\n", "\n\n"),
    "UTF-16": ("3 3\n" + TEXT_ROWS).encode("utf-16"),
    "gzip": gzip.compress(TEXT_ROWS.encode()),
    "binary": build_binary_file(),
    "binary without newlines": build_binary_file(row_terminator=b""),
    "binary gzip": gzip.compress(build_binary_file()),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_each_file_variant_is_detected(load_content, variant):
    for limit, row_count in [(None, 3), (2, 2), (99, 3)]:
        model = load_content(FILE_VARIANTS[variant], limit=limit)
        assert model.keys == KEYS[:row_count]
        assert np.array_equal(model.matrix, MATRIX[:row_count])


def test_rows_spanning_block_boundaries_are_parsed(load_content, tmp_path):
    rng = np.random.default_rng(0)
    model = kinvec.Model([f"词{i}" * (i % 3 + 1) for i in range(60)], rng.normal(size=(60, 2)))
    for format_name in ("word2vec", "glove", "word2vec-binary"):
        kinvec.export(model, tmp_path / "out", format_name)
        for limit in (None, 41):
            reloaded_model = load_content((tmp_path / "out").read_bytes(), limit=limit)
            assert reloaded_model.keys == model.keys[:limit]
            assert np.array_equal(reloaded_model.matrix, model.matrix[:limit])


@pytest.mark.parametrize("header", ["", "3 2\n"])
@pytest.mark.parametrize(
    "key",
    ["new york", "a\u3000b", "\u3000", "windows 7", "web 2.0", ". . .", '"', "#", "NA", "x^", " "],
)
def test_keys_with_whitespace_or_special_characters_are_parsed(load_content, header, key):
    for keys in ([key, "b", "c"], ["a", key, "c"]):
        model = load_content(header + "".join(f"{key} 1.5 2.5\n" for key in keys))
        assert (model.keys, model.matrix.tolist()) == (keys, [[1.5, 2.5]] * 3)


def test_headerless_one_dimensional_file_is_parsed(load_content):
    assert load_content("10 5\n20 6\n30 7\n").keys == ["10", "20", "30"]


def test_binary_values_with_printable_bytes_are_detected_as_binary(load_content):
    vector_bytes = b"ab\nc" + struct.pack("<f", 1)
    assert load_content(b"1 2\nkey " + vector_bytes).matrix.tobytes() == vector_bytes


def test_truncated_utf8_keys_are_escaped_and_logged(load_content, caplog):
    keys = ["好".encode(), "好猫".encode()[:-1], "好书".encode()[:-1]]
    file_content = b"3 1\n" + b"".join(key + b" 1\n" for key in keys)
    assert (
        load_content(file_content).keys
        == load_content(build_binary_file(keys)).keys
        == ["好", "好\\xe7\\x8c", "好\\xe4\\xb9"]
    )
    assert caplog.text.count("on line 3") == 2


def test_non_utf8_keys_are_decoded(load_content):
    keys = ["中国", "北京", "我们", "孙悟空", "喜欢", "电脑", "学习"]
    file_content = "".join(f"{key} 1 2\n" for key in keys)
    assert load_content(file_content.encode("gb18030")).keys == keys
    assert load_content(file_content.encode("utf-32"), encoding="utf-32").keys == keys


def test_duplicate_key_keeps_its_first_row(load_content, caplog):
    model = load_content("4 1\na 1\nb 2\na 3\nc 4\n")
    assert (model.keys, model.matrix.tolist()) == (["a", "b", "c"], [[1], [2], [4]])
    assert "duplicate key: 1. The first is 'a' on line 4" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("4 3\n" + TEXT_ROWS + "short 1 2\n", "line 5: expected a key and 3 values"),
        ("4 3\nshort 1 2\n" + TEXT_ROWS, "line 2: expected"),
        ("short 1 2\n" + TEXT_ROWS, "line 1: expected"),
        (TEXT_ROWS + "\nlong 0.1234 0.2 0.3 0.4\n", "line 5: expected"),
        (TEXT_ROWS + "word 1 x 3\n", "line 4: 'x' is not a number"),
        (TEXT_ROWS + "word 1 nan 3\n", "line 4: vector component 2 must be finite; got nan"),
        (TEXT_ROWS + "word 1 1e99 3\n", "line 4: vector component 2 must be finite; got inf"),
        ("2 3\n" + TEXT_ROWS, "line 4: the file has more rows than the 2"),
        ("5 3\n" + TEXT_ROWS, "ends at line 4, after 3 of the 5 rows"),
        ("3 2\n" + TEXT_ROWS, "line 1: the header declares dimension 2"),
        (build_binary_file(row_count=2), "line 4: the file has more rows"),
        (build_binary_file(row_count=4), "after 3 of the 4 rows"),
        (build_binary_file()[:-5], "line 4: .* truncated"),
        ("9000000000000 300\n" + TEXT_ROWS, "declares 9,000,000,000,000 vectors"),
        ("3 9000000000\n" + TEXT_ROWS, "declares 3 vectors of dimension 9,000,000,000"),
        ("<!DOCTYPE html><html>404 1 2</html>", "HTML"),
        (pickle.dumps({"a": 1}), "pickle"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "fastText"),
        ("Call me Ishmael.\n", "text that starts with 'Call me"),
        ("0 3\n", "no vectors"),
        ("\n", "is empty"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_malformed_file_error_reports_line_and_cause(load_content, content, message):
    with pytest.raises(InputError, match=message):
        load_content(content)


def test_limit_stops_parsing_before_malformed_rows(load_content):
    assert load_content("9000000000000 3\n" + TEXT_ROWS + "broken\n", limit=3).keys == KEYS
