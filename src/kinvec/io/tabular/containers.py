"""Conversion of Python containers to frames, and to item sequences."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from kinvec.data.keys import to_key
from kinvec.errors import InputError
from kinvec.io.tabular.columnar import concatenate_batches, convert_arrow_table
from kinvec.io.tabular.delimited import SAMPLE_ROW_COUNT
from kinvec.io.tabular.edge_lists import is_networkx_graph, is_sparse_matrix
from kinvec.io.tabular.records import create_frame_from_columns, create_frame_from_records
from kinvec.io.tabular.sources import is_pandas_frame, to_database_query

_DIGITS_PATTERN = re.compile(r"\d+")


def is_frame(source: object) -> bool:
    """Return whether `source` is a Polars, pandas or Arrow table, or an Arrow dataset."""
    return hasattr(type(source), "columns") or _is_arrow_dataset(source)


def _is_arrow_dataset(source: object) -> bool:
    return hasattr(type(source), "to_table")


def convert_container(source: object) -> tuple[Iterator[pl.DataFrame], bool]:
    """Return the rows of `source` in batches with equal columns, and whether those have names."""
    if (database_query := to_database_query(source)) is not None:
        from kinvec.io.tabular.database import read_query_batches

        return read_query_batches(database_query), True
    if is_frame(source) or isinstance(source, Mapping) or hasattr(source, "__arrow_c_stream__"):
        return iter([_convert_frame(source)]), True
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise _create_type_error(type(source).__name__)
    elements = iter(source)
    first_elements = list(itertools.islice(elements, 1))
    elements = itertools.chain(first_elements, elements)
    if not first_elements:
        return iter(()), True
    if is_frame(first_element := first_elements[0]):
        return _convert_batches(elements), True
    if not isinstance(first_element, Iterable) or isinstance(first_element, str | bytes):
        raise _create_type_error(f"{type(source).__name__} of {type(first_element).__name__}")
    return iter([create_frame_from_records(list(elements))]), hasattr(first_element, "keys")


def _convert_frame(source: object) -> pl.DataFrame:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if _is_arrow_dataset(source):
        source = source.to_table()  # type: ignore[attr-defined]
    if is_pandas_frame(source):
        index_names = [level for level in source.index.names if level and level not in source]
        source = dict(source.reset_index(index_names).items())
    if isinstance(source, Mapping):
        return create_frame_from_columns(source)
    if not hasattr(source, "__arrow_c_stream__") or hasattr(type(source), "iloc"):
        raise _create_type_error(type(source).__name__)
    return convert_arrow_table(source)


def _convert_batches(batches: Iterator[object]) -> Iterator[pl.DataFrame]:
    """Yield the non-empty `batches`, merging the leading ones up to `SAMPLE_ROW_COUNT` rows."""
    frames = _check_batch_columns(frame for frame in map(_convert_frame, batches) if len(frame))
    first_frames, row_count = [], 0
    while row_count < SAMPLE_ROW_COUNT and (frame := next(frames, None)) is not None:
        first_frames.append(frame)
        row_count += len(frame)
    if first_frames:
        yield concatenate_batches(first_frames)
    yield from frames


def _check_batch_columns(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield `frames` with their columns in the order of the first."""
    columns: list[str] = []
    for frame in frames:
        columns = columns or frame.columns
        if set(frame.columns) != set(columns):
            raise InputError(
                f"The frames of an iterator must have the same columns; got {columns} and then "
                f"{frame.columns}."
            )
        yield frame.select(map(frame.get_column, columns))


def _create_type_error(type_name: str) -> InputError:
    return InputError(
        "A source must be a path, a database URL, a data frame or an iterator of them, an Arrow "
        "dataset, a SciPy sparse matrix, a networkx graph, a dict of columns, or an iterable of "
        f"dicts or tuples; got {type_name}."
    )


def is_padded_sequence_frame(source: object) -> bool:
    """Return whether `source` is a frame with a sequence in each row, padded with missing values.

    Its columns are numbered, as 0, 1, 2 or item1, item2, item3 are, and share their values.
    """
    if not (isinstance(source, pl.DataFrame) or is_pandas_frame(source)):
        return False
    column_names = list(map(str, source.columns))  # type: ignore[call-overload]
    if len(column_names) < 2 or len({_DIGITS_PATTERN.sub("0", name) for name in column_names}) > 1:
        return False
    frame = _convert_frame(source.head(SAMPLE_ROW_COUNT))  # type: ignore[union-attr]
    rows = [list(map(to_key, row)) for row in frame.select(column_names).iter_rows()]
    row_lengths = [len(row) - row.count(None) for row in rows]
    if len(set(row_lengths)) < 2 or any(
        None in row[:row_length] for row, row_length in zip(rows, row_lengths, strict=True)
    ):
        return False
    first_values, *other_values = ({*column} - {None} for column in zip(*rows, strict=True))
    return all(
        not column_values or column_values & first_values for column_values in other_values[:2]
    )


def iter_sequences(source: object) -> Iterator[Iterable[object]]:
    """Yield the sequences in `source`, which is not a path: its elements, or a table's rows.

    A row has one cell for each item, or only one cell: a list, or a string of items.
    """
    is_table = is_frame(source) or to_database_query(source) is not None
    if is_table:
        for frame in convert_container(source)[0]:
            for row in frame.iter_rows():
                cells = [cell for cell in row if isinstance(cell, list) or to_key(cell) is not None]
                is_whole_sequence = len(row) == 1 and cells and isinstance(cells[0], str | list)
                yield cells[0] if is_whole_sequence else cells
        return
    is_unsupported = isinstance(source, Mapping | bytes) or is_sparse_matrix(source)
    if not isinstance(source, Iterable) or is_unsupported or is_networkx_graph(source):
        raise _create_sequence_type_error(type(source).__name__)
    for element in source:
        if is_frame(element):
            yield from iter_sequences(element)
        elif isinstance(element, Iterable) and not isinstance(element, Mapping | bytes):
            yield element
        else:
            raise _create_sequence_type_error(
                f"{type(source).__name__} of {type(element).__name__}"
            )


def _create_sequence_type_error(type_name: str) -> InputError:
    return InputError(
        "With `sequences=True`, a source must be a path, a table, or an iterable of lists or "
        f"strings; got {type_name}."
    )
