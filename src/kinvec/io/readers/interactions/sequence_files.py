"""Reading of files and iterables that have one item sequence per line."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from kinvec.data.keys import to_key
from kinvec.errors import InputError, NoRowsError
from kinvec.io.readers.column_mapping import NO_COLUMN
from kinvec.io.readers.interactions.options import InteractionReadOptions
from kinvec.io.tabular.containers import iter_sequences
from kinvec.io.tabular.delimited import LINE_NUMBER_COLUMN
from kinvec.io.tabular.delimiters import WHITESPACE, detect_sequence_delimiter
from kinvec.io.tabular.files import list_table_files
from kinvec.io.tabular.input_table import InputTable
from kinvec.io.tabular.line_files import read_lines
from kinvec.io.tabular.sources import TableSource, is_file_source
from kinvec.typing import StrPath

FIRST_FIELD = "1"  # the user column of sequences that start with their user id


def read_sequence_table(
    sources: Sequence[TableSource], options: InteractionReadOptions
) -> tuple[InputTable, dict[str, str]]:
    """Return a table with a row for each item, and its column for each role.

    The user is a sequence's first field if `options.user` is 1, and otherwise its 1-based index.
    The time is a position that counts back from -1, so that all users' sequences end together.
    """
    _reject_column_options(options)
    sequence_batches = [
        batch for source in sources for batch in _read_sequences(source, options.encoding)
    ]
    if not sequence_batches:
        raise NoRowsError(
            "There are no sequences in the input; `sequences=True` requires at least 1 source file."
        )
    sequences = pl.concat(sequence_batches).to_frame("item").with_row_index(LINE_NUMBER_COLUMN, 1)
    item_list = pl.col("item").list
    if str(options.user) == FIRST_FIELD:
        user_column = FIRST_FIELD
        sequences = sequences.with_columns(
            item_list.first().alias(user_column), item=item_list.slice(1)
        )
        remaining_count = item_list.len().cum_sum(reverse=True).over(user_column)
    else:
        user_column, remaining_count = "user", item_list.len()
        sequences = sequences.with_columns(user=LINE_NUMBER_COLUMN)
    first_position = -remaining_count.cast(pl.Int64)
    rows = sequences.filter(item_list.len() > 0)
    rows = rows.with_columns(
        time=pl.int_ranges(first_position, first_position + item_list.len())
    ).explode("item", "time")
    column_roles = {"user": user_column, "item": "item", "time": "time"}
    return InputTable("the sequences", iter([rows])), column_roles


def _reject_column_options(options: InteractionReadOptions) -> None:
    """Raise InputError for a column that `options` specify, but that sequences do not have."""
    for role, column in options.get_role_columns().items():
        is_allowed = (
            column is None
            or (role == "user" and str(column) == FIRST_FIELD)
            or (role == "label" and options.labels is not None)
            or (column == NO_COLUMN and role not in ("user", "item", "time"))
        )
        if not is_allowed:
            raise InputError(
                f"With `sequences=True`, lines have no columns, so `{role}={column!r}` cannot be "
                "used. Only `user=1` is allowed, if each line starts with its user id."
            )


def _read_sequences(source: TableSource, encoding: str | None) -> Iterator[pl.Series]:
    """Yield a series of item lists for each file in `source`, or one for an iterable."""
    if is_file_source(source):
        for path in list_table_files(source):
            yield _read_sequence_file(path, encoding)
        return
    item_lists = [
        list(map(to_key, sequence.split() if isinstance(sequence, str) else sequence))
        for sequence in iter_sequences(source)
    ]
    yield pl.Series(item_lists, dtype=pl.List(pl.String))


def _read_sequence_file(path: StrPath, encoding: str | None) -> pl.Series:
    """Return the item list of each line of `path`, after any leading comment lines."""
    lines = [line for _, line in read_lines(path, encoding)]
    comment_count = next((i for i, line in enumerate(lines) if not line.startswith("# ")), None)
    del lines[:comment_count]
    delimiter = detect_sequence_delimiter(lines)
    delimiter_pattern = r"\s" if delimiter == WHITESPACE else re.escape(delimiter)
    field_pattern = rf'"[^"]*"|[^{delimiter_pattern}\s][^{delimiter_pattern}]*'
    fields = pl.Series(lines, dtype=pl.String).str.extract_all(field_pattern)
    return fields.list.eval(pl.element().str.replace(r'^"(.*)"$', "${1}"))
