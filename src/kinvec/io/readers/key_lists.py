"""Reading of key lists: query keys, allow lists and deny lists."""

import itertools
import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress

from kinvec.errors import InputError
from kinvec.io.readers.column_mapping import create_column_name_predicate, find_id_column
from kinvec.io.tabular.files import PARQUET_MAGIC, format_source_name, read_magic_bytes
from kinvec.io.tabular.line_files import read_lines, unquote_cell
from kinvec.typing import StrPath

# Returns a truthy value if the model has the key.
type KeyPredicate = Callable[[str], object]

_SAMPLE_LINE_COUNT = 200  # the number of lines from which the layout is inferred
_MAX_TITLE_LINE_COUNT = 20  # the number of lines that may precede the keys
_CSV_SYNTAX_PATTERN = re.compile(r"""["',;]""")
_POSSIBLE_DELIMITER_PATTERN = re.compile(r"[\s,;|:，]")
_is_column_name = create_column_name_predicate(
    "key", "keys", "query", "word", "words", "items", "users", "词", "词语"
)
_logger = logging.getLogger("kinvec")


def read_key_list(
    path: StrPath, is_known_key: KeyPredicate, role: str = "item", infer_column: bool = True
) -> list[str]:
    """Return the keys in `path`: one per line, a JSON array, or a column of a table.

    A key may contain any character, so a line that satisfies `is_known_key` is taken verbatim.
    Without `infer_column`, a table's keys are in the column named for `role`, or else in the first.
    """
    if read_magic_bytes(path) == PARQUET_MAGIC:
        return _read_key_column(path, None, is_known_key, role, infer_column)
    lines = [line for _, line in read_lines(path)]
    with suppress(ValueError, RecursionError):
        json_values = json.loads("".join(lines), parse_int=str, parse_float=str)
        if isinstance(json_values, list) and all(isinstance(value, str) for value in json_values):
            return json_values
    keys = _unquote_keys(lines, is_known_key)
    if header_line_count := _count_header_lines(keys, is_known_key):
        header = keys[header_line_count - 1]
        _logger.info("%s: the keys follow the header %r.", format_source_name(path), header)
    keys = keys[header_line_count:]
    sample_keys, known_count = keys[:_SAMPLE_LINE_COUNT], _count_known_keys(keys, is_known_key)
    if 2 * known_count >= len(sample_keys) or not _POSSIBLE_DELIMITER_PATTERN.search(
        "".join(sample_keys)
    ):
        return keys
    try:
        column_keys = _read_key_column(
            path, "\n".join(lines), is_known_key, role, infer_column, known_count + 1
        )
    except InputError:  # the file is not a table, so its keys are unknown
        return keys
    return column_keys or keys


def _count_header_lines(keys: list[str], is_known_key: KeyPredicate) -> int:
    """Return the number of leading unknown `keys` up to a column name, or 0 if there is none."""
    leading_keys = keys[:_MAX_TITLE_LINE_COUNT]
    rows = [[key] for key in itertools.takewhile(lambda key: not is_known_key(key), leading_keys)]
    if 0 < len(rows) < len(leading_keys):  # the header may also name columns that are empty
        rows[-1] = re.split(r"[\t,;]", rows[-1][0])
    return next((i for i, row in enumerate(rows, 1) if any(map(_is_column_name, row))), 0)


def _unquote_keys(lines: list[str], is_known_key: KeyPredicate) -> list[str]:
    """Remove CSV quoting from `lines`, except from a line that satisfies `is_known_key`.

    Spreadsheets and kinvec's exports mark a cell as text with a leading apostrophe.
    """

    def unquote_key(line: str) -> str:
        cell = unquote_cell(line)
        key_variants = (line, cell, cell.removeprefix("'"))
        return line if key_variants[-1] == line else next(filter(is_known_key, key_variants), cell)

    return [unquote_key(line) if _CSV_SYNTAX_PATTERN.search(line) else line for line in lines]


def _count_known_keys(keys: list[str], is_known_key: KeyPredicate) -> int:
    return sum(bool(is_known_key(key)) for key in keys[:_SAMPLE_LINE_COUNT])


def _read_key_column(
    path: StrPath,
    table_text: str | None,
    is_known_key: KeyPredicate,
    role: str,
    infer_column: bool,
    min_known_count: int = 0,
) -> list[str]:
    """Return the key column of the table in `table_text`, or in `path` if `table_text` is None.

    A column named for `role` takes precedence. Otherwise the key column is the first whose known
    key count is at least `min_known_count` and at least half the maximum over all columns, because
    a column of counts or ranks can match ids by chance.
    """
    from kinvec.io.tabular.input_table import open_tables, parse_text_table, translate_polars_errors
    from kinvec.io.tabular.value_parsing import cast_to_text

    with translate_polars_errors():
        if table_text is None:
            table = next(open_tables([path], None, _is_column_name))
        else:
            table = parse_text_table(format_source_name(path), iter([table_text]), _is_column_name)
        key_column = find_id_column(table, role, "key")
        if key_column is None:
            candidate_columns = table.columns if infer_column else table.columns[:1]
            known_counts = {
                column: _count_known_keys(cast_to_text(cells).drop_nulls().to_list(), is_known_key)
                for column in candidate_columns
                if not (cells := table.sample_rows[column]).dtype.is_nested()
            }
            threshold = max(min_known_count, max(known_counts.values(), default=0) / 2)
            matching_columns = (
                column for column, known_count in known_counts.items() if known_count >= threshold
            )
            key_column = next(matching_columns, None)
        if key_column is None:
            return []
        _logger.info("%s: the keys are in column %s.", table.name, key_column)
        keys = cast_to_text(table.read_columns({"key": key_column})["key"]).to_list()
    return _unquote_keys(list(filter(None, keys)), is_known_key)
