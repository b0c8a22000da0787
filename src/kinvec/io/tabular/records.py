"""Conversion of JSON text, Python records and column mappings to Polars frames."""

import itertools
import json
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from kinvec.data.keys import COLLECTION_TYPES, to_key
from kinvec.errors import InputError
from kinvec.io.tabular.column_names import ColumnNamePredicate
from kinvec.io.tabular.delimited import SAMPLE_ROW_COUNT

_JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # so that ids lose no digits
_JSON_LINES_START_PATTERN = re.compile(r"\s*\{[^\n]*\}\s*\n\s*\{")
# A member's number that Polars may reformat or round, as it does 1.10 to 1.1. Quoting a match
# inside a string makes the line invalid, which selects the slower parser.
_INEXACT_NUMBER_PATTERN = (
    r'"[ \t]*:[ \t]*(-?(?:[0-9.]+[eE][-+]?[0-9]+|[0-9]+\.(?:[0-9]{5,}|[0-9]*0)'
    r"|[0-9]{11,}\.[0-9]+))(?-u:\b)"
)
_FLOAT_PATTERN = r"[0-9][.eE][-+0-9]"  # much faster to search for
_JSON_LINES_CHUNK_LENGTH = 1 << 21  # characters; the copies of a chunk stay in the CPU cache
_NONBLANK_LINE_PATTERN = re.compile(r"\S.*")
_NON_WHITESPACE_PATTERN = re.compile(r"\S")
_SCHEMA_LINE_COUNT = 10_000  # the number of JSON lines from which column names are collected


def create_frame_from_json(json_text: str, is_column_name: ColumnNamePredicate) -> pl.DataFrame:
    """Return the table in the JSON `json_text`.

    `json_text` is an array of records, concatenated records, or an object that wraps records, maps
    names to columns, or maps ids to features.
    """
    if _JSON_LINES_START_PATTERN.match(json_text):
        # On failure, fall back to `_JSON_DECODER`, which is slower but accepts NaN literals.
        with suppress(pl.exceptions.PolarsError, json.JSONDecodeError):
            return pl.concat(_parse_json_lines(json_text), rechunk=False)
    documents = list(_iter_json_documents(json_text))
    root_document = documents[0]
    if len(documents) > 1 or isinstance(root_document, list):
        arrays = (document if isinstance(document, list) else [document] for document in documents)
        return create_frame_from_records(list(itertools.chain.from_iterable(arrays)))
    if root_document.keys() >= {"columns", "data"}:  # pandas, with orient="split"
        return create_frame_from_records(
            [
                dict(zip(root_document["columns"], row, strict=False))
                for row in root_document["data"]
            ]
        )
    if records := unwrap_records(root_document):
        return create_frame_from_records(records)
    values = root_document.values()
    if all(isinstance(value, dict) and all(map(str.isdecimal, value)) for value in values):
        return create_frame_from_columns(  # pandas, with orient="columns"
            {name: list(column.values()) for name, column in root_document.items()}
        )
    if all(isinstance(value, list) for value in values) and not any(
        map(str.isdecimal, root_document)
    ):
        return create_frame_from_columns(root_document)
    is_single_record = any(map(is_column_name, itertools.islice(root_document, SAMPLE_ROW_COUNT)))
    return create_frame_from_records(
        [root_document] if is_single_record else convert_mapping_to_records(root_document)
    )


def _parse_json_lines(json_text: str) -> Iterator[pl.DataFrame]:
    """Yield the records in `json_text` as frames of strings, in which numbers are as written."""
    lines = itertools.islice(_NONBLANK_LINE_PATTERN.finditer(json_text), _SCHEMA_LINE_COUNT)
    column_names = dict.fromkeys(name for line in lines for name in json.loads(line[0]))
    chunk_start = 0
    while chunk_start < len(json_text):
        chunk_end = json_text.find("\n", chunk_start + _JSON_LINES_CHUNK_LENGTH) + 1 or len(
            json_text
        )
        chunk = pl.Series([json_text[chunk_start:chunk_end]])
        if chunk.str.contains(_FLOAT_PATTERN).item():
            chunk = chunk.str.replace_all(_INEXACT_NUMBER_PATTERN, '":"${1}"')
        yield pl.read_ndjson(
            chunk.cast(pl.Binary).item(), schema=dict.fromkeys(column_names, pl.String)
        )
        chunk_start = chunk_end


def _iter_json_documents(json_text: str) -> Iterator[Any]:
    offset = 0
    while match := _NON_WHITESPACE_PATTERN.search(json_text, offset):
        document, offset = _JSON_DECODER.raw_decode(json_text, match.start())
        yield document


def unwrap_records[Key](envelope: Mapping[Key, object]) -> list[object]:
    """Return the only list of records in `envelope`, as in a web API response; otherwise []."""
    record_lists = [
        value
        for value in envelope.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    return record_lists[0] if len(record_lists) == 1 else []


def convert_mapping_to_records[Key](values_by_id: Mapping[Key, object]) -> list[object]:
    """Return a record for each id in `values_by_id`, whose values are features or labels."""
    return [
        {"id": key} | (dict(value) if isinstance(value, Mapping) else {"features": value})
        for key, value in values_by_id.items()
    ]


def create_frame_from_columns[Name](columns: Mapping[Name, Iterable[object]]) -> pl.DataFrame:
    """Return a frame of `columns`, each a list or a NumPy, pandas or Polars column."""
    for name, values in columns.items():
        if not isinstance(values, Iterable) or isinstance(values, str | bytes):
            raise InputError(
                f"A {type(columns).__name__} source must map each column name to a list of values; "
                f"got {type(values).__name__} for {name!r}."
            )
    series = [create_series(str(name), values) for name, values in columns.items()]
    column_lengths = sorted(set(map(len, series)))
    if len(column_lengths) > 1:
        raise InputError(
            f"The columns of a table must have equal lengths; got {column_lengths[0]:,} to "
            f"{column_lengths[-1]:,}."
        )
    return pl.DataFrame(series)


def create_frame_from_records(rows: Sequence[object]) -> pl.DataFrame:
    """Return a frame of `rows`, which are dicts or tuples. Tuple fields are named "1", "2", ..."""
    records = list(map(_convert_row_to_record, rows))
    column_names = dict.fromkeys(name for record in records for name in record)
    return pl.DataFrame(
        [
            create_series(str(name), [record.get(name) for record in records])
            for name in column_names
        ]
    )


def _convert_row_to_record(row: object) -> Mapping[Hashable, object]:
    if not isinstance(row, Iterable) or isinstance(row, str):
        raise InputError(
            f"Each row of a table must be a tuple or a dict; got {type(row).__name__}."
        )
    if hasattr(row, "keys"):
        return row  # type: ignore[return-value]
    return dict(enumerate(row, 1))


def create_series(name: str, values: Iterable[object]) -> pl.Series:
    """Return `values` as a series. Only numeric and datetime arrays retain their dtype."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iufM":
        array = np.asarray(values)
        return pl.Series(name, array.astype("M8[us]") if dtype.kind == "M" else array)
    cells = values.tolist() if hasattr(values, "tolist") else list(values)
    if any(isinstance(cell, COLLECTION_TYPES) for cell in cells[:SAMPLE_ROW_COUNT]):
        collections = (cell if isinstance(cell, COLLECTION_TYPES) else [cell] for cell in cells)
        key_lists = [list(map(to_key, collection)) for collection in collections]
        return pl.Series(name, key_lists, pl.List(pl.String))
    keys = [cell if type(cell) is str else to_key(cell) for cell in cells]
    series = pl.Series(name, keys, pl.String)
    return series.cast(pl.Categorical) if str(dtype) == "category" else series
