"""The entry point for tables: files, databases and in-memory containers."""

import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from kinvec.errors import InputError, NoRowsError
from kinvec.io.tabular import edge_lists
from kinvec.io.tabular.column_names import ColumnNamePredicate, normalize_column_name
from kinvec.io.tabular.columnar import concatenate_batches, read_parquet
from kinvec.io.tabular.containers import convert_container, is_frame
from kinvec.io.tabular.decoding import TextFile
from kinvec.io.tabular.delimited import (
    LINE_NUMBER_COLUMN,
    SAMPLE_ROW_COUNT,
    coalesce_text_blocks,
    parse_delimited_text,
)
from kinvec.io.tabular.files import PARQUET_MAGIC, format_source_name, read_content_magic_bytes
from kinvec.io.tabular.header_detection import extract_data_rows
from kinvec.io.tabular.partitions import TableFile, list_partitioned_files, select_sample_files
from kinvec.io.tabular.records import create_frame_from_json
from kinvec.io.tabular.sources import (
    DatabaseQuery,
    TableSource,
    is_file_source,
    is_path,
    to_database_query,
)
from kinvec.io.tabular.workbook import is_workbook, read_sheet
from kinvec.typing import StrPath

_JSON_START_PATTERN = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\[[^\n\]]*\]\s*[,\]]|\s*\[\s*\[\s*\n')
_EMPTY_JSON_ARRAY_PATTERN = re.compile(r"\s*\[\s*\]\s*")
_MARKUP_START_PATTERN = re.compile(r"(?i)\s*<(\?xml|!doctype|html|head|meta|body|table|style)\b")
_IN_MEMORY_TABLE_NAME = "the table"
_PROFILE_BLOCK_COUNT, _PROFILE_BLOCK_LENGTH = 10, 500
_logger = logging.getLogger("kinvec")


class InputTable:
    """A table with named columns that can be read once. The cells of text files remain strings.

    Without a header, the columns are named "1", "2", ... Unlike `all_columns`, `columns` omits
    the unnamed empty columns that a leading or trailing delimiter produces. `sample_rows` are the
    first rows, and `profile_rows` blocks of consecutive rows from a larger range.

    A matrix or graph has `declared_roles`, which need no inference, and may know if it
    `is_directed`. A table that spans several files has one part for each.
    """

    def __init__(self, name: str, frames: Iterator[pl.DataFrame], has_header: bool = True) -> None:
        self.name, self.has_header = name, has_header
        first_frame = next(frames)
        self.sample_rows = first_frame.head(SAMPLE_ROW_COUNT)
        self.profile_rows = _sample_blocks(first_frame)
        self.declared_roles: Mapping[str, str] = {}
        self.is_directed: bool | None = None
        self.later_parts: Iterable[InputTable] = ()
        self.all_columns = [
            column for column in first_frame.columns if column != LINE_NUMBER_COLUMN
        ]
        content_columns = [column for column in self.all_columns if not self._is_padding(column)]
        self.columns = content_columns or self.all_columns
        self._frames: Iterator[pl.DataFrame] = itertools.chain([first_frame], frames)

    def _is_padding(self, column: str) -> bool:
        """Return whether `column` is unnamed, and blank in every sample row."""
        cells = self.sample_rows[column]
        is_unnamed = column == str(self.sample_rows.get_column_index(column) + 1)
        return (
            is_unnamed
            and cells.dtype == pl.String
            and not any(cell and cell.strip() for cell in cells)
        )

    def resolve_column(self, column: str | int, parameter: str) -> str:
        """Return the exact name of `column`, a name in any case or spacing, or a 1-based position.

        The InputError for an unknown column names `parameter`.
        """
        column_name = str(column)
        if column_name in self.all_columns:
            return column_name
        if normalized_name := normalize_column_name(column_name):
            matching_columns = [
                candidate
                for candidate in self.columns
                if normalize_column_name(candidate) == normalized_name
            ]
            if len(matching_columns) == 1:
                return matching_columns[0]
        if column_name.isdecimal() and 1 <= int(column_name) <= len(self.all_columns):
            return self.all_columns[int(column_name) - 1]
        raise InputError(
            f"{self.name} has no column {column_name!r} for "
            f"`{parameter}`. {self.describe_columns()}"
        )

    def describe_columns(self) -> str:
        """Return a sentence that lists the columns, for an error message."""
        if self.has_header or self.sample_rows.is_empty():
            return f"Its columns are: {', '.join(self.columns[:50])}."
        first_row = {column: self.sample_rows[column][0] for column in self.columns[:12]}
        return (
            f"It has {len(self.columns):,} columns and no header; its first row, by position, "
            f"is {first_row}."
        )

    def read_columns(self, columns: Mapping[str, str]) -> pl.DataFrame:
        """Return the columns in the values of `columns`, renamed to its keys, and line numbers."""
        return concatenate_batches([frame for _, frame in self.read_parts(columns)])

    def read_parts(self, columns: Mapping[str, str]) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield the name of each file of this table, and the result of `read_columns` for it."""
        column_aliases = [*columns.items(), (LINE_NUMBER_COLUMN, LINE_NUMBER_COLUMN)]
        for file_table in itertools.chain([self], self.later_parts):
            frames = [
                pl.DataFrame([frame[column].alias(new_name) for new_name, column in column_aliases])
                for frame in file_table._frames
            ]
            yield file_table.name, concatenate_batches(frames)

    def add_constant_columns(self, values: Mapping[str, str | None]) -> Self:
        """Append a column for each of `values` that the table lacks, and return the table."""
        new_columns = [name for name in values if name not in self.all_columns]

        def append_columns(frame: pl.DataFrame) -> pl.DataFrame:
            return frame.hstack(
                [
                    pl.Series(name, [values[name]], pl.String).new_from_index(0, len(frame))
                    for name in new_columns
                ]
            )

        if new_columns:
            self.all_columns, self.columns = (
                self.all_columns + new_columns,
                self.columns + new_columns,
            )
            self.sample_rows = append_columns(self.sample_rows)
            self.profile_rows = append_columns(self.profile_rows)
            self._frames = map(append_columns, self._frames)
        return self


def _sample_blocks(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `_PROFILE_BLOCK_COUNT` evenly spaced row blocks of `frame`, or all of a
    smaller one.
    """
    if len(frame) <= _PROFILE_BLOCK_COUNT * _PROFILE_BLOCK_LENGTH:
        return frame
    offsets = np.linspace(0, len(frame) - _PROFILE_BLOCK_LENGTH, _PROFILE_BLOCK_COUNT, dtype=int)
    return pl.concat(frame.slice(offset, _PROFILE_BLOCK_LENGTH) for offset in offsets.tolist())


def open_tables(
    sources: Sequence[TableSource],
    encoding: str | None,
    is_column_name: ColumnNamePredicate,
    is_feature_table: bool = False,
    skip_empty: bool = False,
) -> Iterator[InputTable]:
    """Yield the tables of `sources`. `is_column_name` identifies a header.

    Consecutive files with the same columns are one table. With `is_feature_table`, empty rows are
    retained. An empty source raises NoRowsError, or with `skip_empty` is logged and skipped.
    """
    if not sources:
        raise InputError(
            "At least one source is required in `sources`, a path or an in-memory table; got 0."
        )
    open_file = partial(
        _open_file,
        encoding=encoding,
        is_column_name=is_column_name,
        is_feature_table=is_feature_table,
    )
    for is_file_group, group in itertools.groupby(_flatten_sources(sources), is_file_source):
        if is_file_group:
            yield from _open_files(list(filter(is_path, group)), open_file, skip_empty)
            continue
        for source in group:
            with _handle_empty_source(skip_empty):
                yield source if isinstance(source, InputTable) else _open_container(source)


def _flatten_sources(sources: Iterable[object]) -> Iterator[object]:
    for source in sources:
        if isinstance(source, list | tuple) and source and all(map(_is_path_or_table, source)):
            yield from source
        else:
            yield source


def _open_files(
    paths: list[StrPath], open_file: Callable[[StrPath], InputTable], skip_empty: bool
) -> Iterator[InputTable]:
    """Yield a table for each run of files under `paths` that have the same columns."""
    files = [file for path in paths for file in list_partitioned_files(path)]

    def open_part(file: TableFile) -> InputTable | None:
        with _handle_empty_source(skip_empty or file.may_be_empty):
            table = open_file(file.path)
            if table.sample_rows.is_empty() and file.may_be_empty:
                raise NoRowsError(f"There are no rows in {table.name}.")
            # A single file's positional columns do not depend on the directory that it is in.
            is_standalone = len(files) == 1 and file.is_explicit and not table.has_header
            return table if is_standalone else table.add_constant_columns(file.partition_values)
        return None

    sample_parts = {index: open_part(files[index]) for index in select_sample_files(files)}
    layout_samples = [
        (_get_layout(file_table), file_table.profile_rows)
        for file_table in sample_parts.values()
        if file_table
    ]
    file_tables = (
        sample_parts.pop(index) if index in sample_parts else open_part(file)
        for index, file in enumerate(files)
    )
    has_rows = False
    for layout, group in itertools.groupby(filter(None, file_tables), _get_layout):
        group_parts = iter(group)
        table, has_rows = next(group_parts), True
        frames = [frame for sample_layout, frame in layout_samples if sample_layout == layout]
        if len(frames) > 1:
            table.profile_rows = _sample_files(frames)
        table.later_parts = group_parts
        yield table
        table.later_parts = list(table.later_parts)  # `groupby` would skip any that are unread
    if not has_rows and not skip_empty:
        raise NoRowsError(f"There are no rows in {', '.join(map(format_source_name, paths))}.")


def _get_layout(table: InputTable) -> tuple[object, ...]:
    return table.all_columns, table.columns, table.has_header, table.is_directed


def _sample_files(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Return the leading rows of each of `frames`, limited in total to the profile sample size."""
    max_row_count = _PROFILE_BLOCK_COUNT * _PROFILE_BLOCK_LENGTH
    if sum(map(len, frames)) > max_row_count:
        frames = [frame.head(max_row_count // len(frames)) for frame in frames]
    return concatenate_batches(frames)


def parse_text_table(
    source_name: str,
    text_blocks: Iterator[str],
    is_column_name: ColumnNamePredicate,
    is_feature_table: bool = False,
) -> InputTable:
    """Return the table in `text_blocks`, which hold delimited text, JSON or a matrix or graph."""
    text_batches = coalesce_text_blocks(text_blocks)
    first_batch = next(text_batches)
    text_batches = itertools.chain([first_batch], text_batches)
    if _MARKUP_START_PATTERN.match(first_batch):
        raise InputError(
            f"{source_name} is HTML or XML, which is not a supported table format. Convert it to "
            "CSV or .xlsx."
        )
    if _EMPTY_JSON_ARRAY_PATTERN.fullmatch(first_batch):
        raise NoRowsError(
            f"There are no rows in {source_name}; expected at least 1 record in the JSON array."
        )
    if _JSON_START_PATTERN.match(first_batch):
        frame = create_frame_from_json("".join(text_batches), is_column_name)
        return _wrap_frames(source_name, [frame], has_header=frame.columns[:1] != ["1"])
    if edge_lists.MATRIX_MARKET_PATTERN.match(first_batch):
        edge_list = edge_lists.parse_matrix_market("".join(text_batches), source_name)
        return _wrap_edge_list(source_name, edge_list)
    if match := edge_lists.NETWORKX_EDGE_LIST_PATTERN.match(first_batch):
        file_text = "".join(text_batches)
        edge_list = edge_lists.parse_networkx_edge_list(file_text, match["delimiter"], source_name)
        return _wrap_edge_list(source_name, edge_list)
    frames = parse_delimited_text(text_batches, source_name)
    return InputTable(
        source_name, *extract_data_rows(source_name, frames, is_column_name, is_feature_table)
    )


@contextmanager
def translate_polars_errors() -> Iterator[None]:
    """Raise InputError for a column that Polars cannot cast or concatenate, such as raw bytes."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot convert the table: {str(error).splitlines()[0]}") from None


@contextmanager
def _handle_empty_source(skip_empty: bool) -> Iterator[None]:
    try:
        yield
    except NoRowsError as error:
        if not skip_empty:
            raise
        _logger.info("%s", error)


def _is_path_or_table(source: object) -> bool:
    return is_path(source) or is_frame(source) or isinstance(source, InputTable | DatabaseQuery)


def _open_file(
    path: StrPath, encoding: str | None, is_column_name: ColumnNamePredicate, is_feature_table: bool
) -> InputTable:
    source_name = format_source_name(path)
    if is_workbook(path):
        frames = iter([_read_sheet_cells(path)])
        return InputTable(
            source_name, *extract_data_rows(source_name, frames, is_column_name, is_feature_table)
        )
    try:
        if read_content_magic_bytes(path) == PARQUET_MAGIC:
            return _wrap_frames(source_name, [read_parquet(path)])
        file = TextFile(path, encoding)
        table = parse_text_table(source_name, iter(file), is_column_name, is_feature_table)
    except (pl.exceptions.PolarsError, json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"Cannot read {source_name}: {str(error).splitlines()[0]}") from None
    if encoding is None and not file.encoding.startswith(("ascii", "utf")):
        _logger.info("%s is read as %s.", source_name, file.encoding)
    return table


def _read_sheet_cells(path: StrPath) -> pl.DataFrame:
    """Return the cells of the workbook `path`, with the columns of `parse_delimited_text`."""
    cells = read_sheet(path).with_columns(pl.lit(None, pl.String).alias("\0overflow"))
    cells.columns = list(map(str, range(cells.width)))
    return cells.with_row_index(LINE_NUMBER_COLUMN, 1).select(*cells.columns, LINE_NUMBER_COLUMN)


def _open_container(source: object) -> InputTable:
    if edge_lists.is_sparse_matrix(source):
        return _wrap_edge_list("the matrix", edge_lists.convert_sparse_matrix(source))
    if edge_lists.is_networkx_graph(source):
        return _wrap_edge_list("the graph", edge_lists.convert_networkx_graph(source))
    source_name = str(to_database_query(source) or _IN_MEMORY_TABLE_NAME)
    return _wrap_frames(source_name, *convert_container(source))


def _wrap_edge_list(source_name: str, edge_list: edge_lists.EdgeList) -> InputTable:
    table = _wrap_frames(source_name, [edge_list.frame])
    table.declared_roles, table.is_directed = edge_list.get_column_roles(), edge_list.is_directed
    return table


def _wrap_frames(
    source_name: str, frames: Iterable[pl.DataFrame], has_header: bool = True
) -> InputTable:
    """Return the table of `frames`. Unless they have line numbers, those are the row numbers."""

    def add_row_numbers() -> Iterator[pl.DataFrame]:
        row_count = 0
        for frame in frames:
            if LINE_NUMBER_COLUMN in frame.columns:
                yield frame
            elif not frame.is_empty():
                yield frame.with_row_index(LINE_NUMBER_COLUMN, row_count + 1)
            row_count += len(frame)
        if not row_count:
            raise NoRowsError(f"There are no rows in {source_name}; expected at least 1 data row.")

    return InputTable(source_name, add_row_numbers(), has_header)
